#ifndef RANKFOLD_CORE_OPTIM_OWN_RULE_H_
#define RANKFOLD_CORE_OPTIM_OWN_RULE_H_

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/optim/entry_rule.h"

namespace rankfold {

// Updates one parameter that is in no group, given its gradient, which it may
// overwrite. For BF16 weights it returns the DescentSums.
using OwnRule = std::function<at::Tensor(const at::Tensor&, const Controls&)>;

}  // namespace rankfold

#endif  // RANKFOLD_CORE_OPTIM_OWN_RULE_H_
