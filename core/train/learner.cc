#include "core/train/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <algorithm>

namespace rankfold {
Learner::Learner(const v1::Plan& plan, const Kernels& kernels,
                 at::Device device)
    : kernels_(kernels),
      network_(plan, kernels, device),
      optimizer_(plan.spec().optimizer(), plan.total_steps(),
                 network_.parameters(), kernels) {}

at::Tensor Learner::Step(const Batch& batch) {
  at::Tensor loss = kernels_.CrossEntropy(
      network_.Forward(batch, /*training=*/true), batch.labels);
  loss.backward();
  loss = loss.detach();
  optimizer_.Update(method().Terms(loss));
  method().AfterUpdate();
  return loss;
}

Trainable Learner::AsTrainable() {
  const auto step = [this](const std::vector<at::Tensor>& inputs) {
    const at::Tensor loss = Step(Batch::Of(inputs));
    return at::stack({loss, optimizer_.learning_rate()});
  };
  const auto state = [this] {
    std::vector<at::Tensor> all = method().State();
    std::ranges::copy(optimizer_.State(), std::back_inserter(all));
    for (const ParameterGroup& group : parameters().groups()) {
      all.push_back(group.values);
      all.insert(all.end(), group.state.begin(), group.state.end());
    }
    return all;
  };
  return {step, state};
}

}  // namespace rankfold
