#ifndef RANKFOLD_CORE_TRAIN_LEARNER_H_
#define RANKFOLD_CORE_TRAIN_LEARNER_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>

#include "core/data/corpus.h"
#include "core/optim/optimizer.h"
#include "core/train/network.h"
#include "kernels/graph/trainable.h"

namespace rankfold {

// All that training needs to go on from between two steps, bit for bit.
struct LearnerState {
  NamedTensors tensors;
  HostState::Numbers numbers;
};

// A network with its optimizer. Throws what LibTorch throws.
class Learner {
 public:
  // The arguments must outlive this.
  Learner(const v1::Plan& plan, const Kernels& kernels,
          at::Device device = at::kCPU);

  // Forward and backward for each of a batch's micro-batches, and one update.
  // Returns the task's loss as a scalar. This is a function of tensors alone,
  // so a graph can capture it, unless the method says otherwise.
  at::Tensor Step(std::span<const Batch> passes);
  at::Tensor Step(const Batch& batch) { return Step({&batch, 1}); }
  // Step, for a graph. Its figures are the loss and the learning rate.
  Trainable AsTrainable();
  // Sets the optimizer's and the method's figures, for which it waits.
  void Describe(v1::Progress& progress);

  // The tensors are the learner's own, and change with the next step.
  LearnerState Save();
  // For a new learner with the same plan.
  void Restore(const LearnerState& saved);

  Network& network() { return network_; }
  const Parameters& parameters() { return network_.parameters(); }
  Method& method() { return network_.method(); }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  NamedTensors Tensors(bool whole);

  const v1::JobSpec& spec_;
  const Kernels& kernels_;
  Network network_;
  Optimizer optimizer_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_LEARNER_H_
