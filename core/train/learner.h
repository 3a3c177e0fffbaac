#ifndef RANKFOLD_CORE_TRAIN_LEARNER_H_
#define RANKFOLD_CORE_TRAIN_LEARNER_H_

#include <ATen/core/Tensor.h>

#include <memory>

#include "core/data/corpus.h"
#include "core/methods/method.h"
#include "core/models/model.h"
#include "core/optim/adamw.h"
#include "kernels/graph/trainable.h"

namespace rankfold {

// A model with its method and optimizer. Throws what LibTorch throws.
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

  // Without dropout or gradients.
  at::Tensor Predict(const Batch& batch);

  // Scores every evaluation row.
  v1::Evaluation Evaluate(const Corpus& corpus);

  const Parameters& parameters() const { return parameters_; }
  Method& method() { return *method_; }
  const AdamW& optimizer() const { return optimizer_; }

 private:
  const v1::Plan& plan_;
  Parameters parameters_;
  std::unique_ptr<Method> method_;
  std::unique_ptr<Model> model_;
  AdamW optimizer_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_LEARNER_H_
