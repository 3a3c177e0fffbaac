#ifndef RANKFOLD_CORE_DISTIL_OBJECTIVES_H_
#define RANKFOLD_CORE_DISTIL_OBJECTIVES_H_

#include <memory>

#include "core/tasks/objective.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// The loss against the teacher's answers in a batch, plus `label_weight` times
// the task's own. `feature_variance` is 0 if the batches have no features.
std::unique_ptr<Objective> MakeDistillation(const v1::Plan& plan,
                                            double feature_variance);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DISTIL_OBJECTIVES_H_
