#ifndef RANKFOLD_CORE_METHODS_ESTIMATORS_H_
#define RANKFOLD_CORE_METHODS_ESTIMATORS_H_

#include <memory>

#include "core/methods/method.h"

namespace rankfold {

// The low-rank gradient estimators of arXiv 2603.20632. Each trains B in
// W + B V^T, where V is drawn afresh at every fold.

// `low_rank_ipa`: B's gradient comes from back-propagation.
std::unique_ptr<Method> MakeLowRankIpa(const v1::Plan& plan,
                                       Parameters& parameters);
// `low_rank_lr`: it comes from the losses at B plus and minus some noise.
std::unique_ptr<Method> MakeLowRankLr(const v1::Plan& plan,
                                      Parameters& parameters);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_ESTIMATORS_H_
