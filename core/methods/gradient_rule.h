#ifndef RANKFOLD_CORE_METHODS_GRADIENT_RULE_H_
#define RANKFOLD_CORE_METHODS_GRADIENT_RULE_H_

#include <ATen/core/Tensor.h>

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "core/optim/optimizer.h"

namespace rankfold {

// The loss of one micro-batch of a step, weighted so that they add up.
using PassLoss = absl::FunctionRef<at::Tensor(size_t)>;

// How a method turns losses into an update.
class GradientRule {
 public:
  virtual ~GradientRule() = default;

  // Called once the model is complete, if it is to be trained.
  virtual void Join(Optimizer& optimizer) {}

  // These three are the step, in this order. They must be functions of tensors
  // alone: no read-back, and no host value that changes between steps. The
  // first leaves the gradients in the parameters, and returns the loss.
  virtual at::Tensor Differentiate(size_t passes, PassLoss loss_of) = 0;
  virtual UpdateTerms Terms(const at::Tensor& loss) { return {}; }
  virtual void AfterUpdate() {}

  // False before a step that is excused from that rule, as one with an SVD is.
  virtual bool NextStepIsCapturable() const { return true; }
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_GRADIENT_RULE_H_
