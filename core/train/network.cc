#include "core/train/network.h"

#include <c10/core/GradMode.h>

#include <string>

#include "core/plan/method_traits.h"

namespace rankfold {

Network::Network(const v1::Plan& plan, const Kernels& kernels,
                 at::Device device)
    : plan_(plan),
      parameters_(
          plan.spec().training().seed(),
          {device, plan.spec().precision(),
           [&plan](const std::string& name) { return IsFrozen(plan, name); }}),
      method_(MakeMethod(plan, parameters_, kernels)),
      model_(MakeModel(plan, *method_, parameters_, kernels)) {}

Logits Network::Forward(const Batch& batch, bool training) {
  method_->BeforeForward();
  Logits logits = model_->Forward(batch, training);
  method_->AfterForward();
  return logits;
}

void Network::Score(const Corpus& corpus, Visitor visit) {
  const c10::NoGradGuard no_gradients;
  const size_t batch_size = plan_.spec().training().micro_batch_size();
  method_->BeforeForward();
  for (std::span<const Example> rest = corpus.eval; !rest.empty();) {
    // No larger than a training batch, which is what the plan allowed for.
    const auto rows = LeadingRows(rest.first(std::min(batch_size, rest.size())),
                                  plan_.data().batch_tokens());
    rest = rest.subspan(rows.size());
    const PackedBatch batch = Pack(corpus, rows, 0, kEvaluation);
    visit(rows, batch,
          batch.labels.empty()
              ? Logits()
              : model_->Forward(Batch::From(batch).To(parameters_.device()),
                                /*training=*/false));
  }
  method_->AfterForward();
}

}  // namespace rankfold
