#ifndef RANKFOLD_CORE_TRAIN_LEARNER_H_
#define RANKFOLD_CORE_TRAIN_LEARNER_H_

#include <ATen/core/Tensor.h>

#include <memory>

#include "core/data/corpus.h"
#include "core/optim/adamw.h"
#include "core/train/network.h"
#include "kernels/graph/trainable.h"

namespace rankfold {

// A network with its optimizer. Throws what LibTorch throws.
class Learner {
 public:
  // The arguments must outlive this.
  Learner(const v1::Plan& plan, const Kernels& kernels,
          at::Device device = at::kCPU);

  // Forward, backward and update. Returns the task's loss as a scalar. This is
  // a function of tensors alone, so a graph can capture it.
  at::Tensor Step(const Batch& batch);

  // Step, for a graph. Its figures are the loss and the learning rate.
  Trainable AsTrainable();

  Network& network() { return network_; }
  const Parameters& parameters() { return network_.parameters(); }
  Method& method() { return network_.method(); }
  const AdamW& optimizer() const { return optimizer_; }

 private:
  const Kernels& kernels_;
  Network network_;
  AdamW optimizer_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_LEARNER_H_
