#ifndef RANKFOLD_CORE_PLAN_LAYER_CHOICE_H_
#define RANKFOLD_CORE_PLAN_LAYER_CHOICE_H_

#include "absl/status/status.h"
#include "core/plan/pretrained.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Decides how each matrix is stored, and adds the layers to a plan that has its
// spec and data. `pretrained` may be null.
absl::Status PlanLayers(const Pretrained* pretrained, v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_LAYER_CHOICE_H_
