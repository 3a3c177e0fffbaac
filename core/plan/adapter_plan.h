#ifndef RANKFOLD_CORE_PLAN_ADAPTER_PLAN_H_
#define RANKFOLD_CORE_PLAN_ADAPTER_PLAN_H_

#include "core/pretrained/pretrained.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Has the job store only what it trains, if all the rest is as in `base`, which
// `source` names.
void PlanAdapter(const Pretrained& base, const v1::ModelSource& source,
                 v1::Plan& plan);

// That of an adapter's base.
v1::OutputSpec::Weights BaseNumberFormat(const Pretrained& adapter);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_ADAPTER_PLAN_H_
