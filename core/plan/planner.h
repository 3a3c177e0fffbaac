#ifndef RANKFOLD_CORE_PLAN_PLANNER_H_
#define RANKFOLD_CORE_PLAN_PLANNER_H_

#include "absl/status/statusor.h"
#include "core/pretrained/pretrained.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Decides shapes, sizes and the remaining defaults. `spec` has been through
// ResolveSpec.
absl::StatusOr<v1::Plan> MakePlan(const v1::JobSpec& spec,
                                  const v1::DataSummary& data,
                                  const Pretrained* pretrained = nullptr);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_PLANNER_H_
