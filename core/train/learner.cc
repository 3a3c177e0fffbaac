#include "core/train/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace rankfold {
namespace {

at::Tensor CrossEntropy(const at::Tensor& logits, const Batch& batch,
                        at::Reduction::Reduction reduction) {
  return at::cross_entropy_loss(logits, batch.labels, {}, reduction, kNoLabel);
}

}  // namespace

Learner::Learner(const v1::Plan& plan, const Kernels& kernels,
                 at::Device device)
    : plan_(plan),
      parameters_(plan.spec().training().seed(), device),
      method_(MakeMethod(plan, parameters_, kernels)),
      model_(MakeBertClassifier(plan, *method_, parameters_, kernels)),
      optimizer_(plan.spec().optimizer(), plan.total_steps(), parameters_,
                 kernels) {}

at::Tensor Learner::Step(const Batch& batch) {
  method_->BeforeForward();
  at::Tensor loss = CrossEntropy(model_->Logits(batch, /*training=*/true),
                                 batch, at::Reduction::Mean);
  method_->AfterForward();
  loss.backward();
  loss = loss.detach();
  optimizer_.Update(method_->Terms(loss));
  method_->AfterUpdate();
  return loss;
}

Trainable Learner::AsTrainable() {
  const auto step = [this](const std::vector<at::Tensor>& inputs) {
    const at::Tensor loss = Step(Batch::Of(inputs));
    return at::stack({loss, optimizer_.learning_rate()});
  };
  const auto state = [this] {
    std::vector<at::Tensor> all = method_->State();
    std::ranges::copy(optimizer_.State(), std::back_inserter(all));
    for (const ParameterGroup& group : parameters_.groups()) {
      all.push_back(group.values);
      all.insert(all.end(), group.state.begin(), group.state.end());
    }
    return all;
  };
  return {step, state};
}

at::Tensor Learner::Predict(const Batch& batch) {
  const c10::NoGradGuard no_gradients;
  method_->BeforeForward();
  at::Tensor logits = model_->Logits(batch, /*training=*/false);
  method_->AfterForward();
  return logits;
}

v1::Evaluation Learner::Evaluate(const Corpus& corpus) {
  const size_t batch_size = plan_.spec().training().batch_size();
  double loss = 0;
  double correct = 0;
  for (std::span<const Example> rest = corpus.eval; !rest.empty();) {
    // No larger than a training batch, which is what the plan allowed for.
    const auto some = LeadingRows(rest.first(std::min(batch_size, rest.size())),
                                  plan_.data().batch_tokens());
    const Batch batch =
        Batch::From(Pack(corpus, some, 0, 0)).To(parameters_.device());
    rest = rest.subspan(some.size());
    const at::Tensor logits = Predict(batch);
    loss += CrossEntropy(logits, batch, at::Reduction::Sum).item<double>();
    correct += (logits.argmax(1) == batch.labels).sum().item<double>();
  }
  const auto rows = static_cast<double>(corpus.eval.size());
  v1::Evaluation evaluation;
  evaluation.set_rows(std::ssize(corpus.eval));
  evaluation.set_loss(loss / rows);
  evaluation.set_accuracy(correct / rows);
  return evaluation;
}

}  // namespace rankfold
