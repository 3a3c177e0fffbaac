#ifndef RANKFOLD_CORE_PLAN_RUN_LENGTH_H_
#define RANKFOLD_CORE_PLAN_RUN_LENGTH_H_

#include "absl/status/status.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Sets the steps of a job that trains, and the defaults that follow from them:
// the evaluations, the warm-up and early stopping.
absl::Status PlanSteps(v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_RUN_LENGTH_H_
