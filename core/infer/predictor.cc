#include "core/infer/predictor.h"

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "core/data/batches.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

bool IsFinite(const LazyLogits& logits) {
  if (!logits.features.defined() || logits.features.numel() == 0) return true;
  // A bound mostly saves forming the logits.
  at::Tensor bound = logits.features.norm() * logits.weight.norm();
  if (logits.bias.defined()) bound += logits.bias.norm();
  if (bound.isfinite().item<bool>()) return true;
  for (int64_t row = 0; row < logits.features.size(0); row += logits.Chunk()) {
    if (!logits.FormChunk(row).isfinite().all().item<bool>()) return false;
  }
  return true;
}

}  // namespace

absl::Status NonFiniteOutput(std::span<const Example> batch) {
  return Error(
      absl::StatusCode::kOutOfRange, "NON_FINITE_OUTPUT",
      absl::StrCat(
          "the model's output is not finite in the batch from line ",
          batch[0].line,
          "; its weights are damaged or have diverged, so train it again"));
}

void Predictor::Score(absl::FunctionRef<void(const ScoredBatch&)> visit) {
  const c10::NoGradGuard no_gradients;
  const v1::Plan& plan = network_.plan();
  const size_t batch_size = plan.spec().training().micro_batch_size();
  WeightStorage& weights = network_.method();
  weights.BeforeForward();
  for (std::span<const Example> rest = corpus_.eval; !rest.empty();) {
    // No larger than a training batch, which is what the plan allowed for.
    const auto rows = LeadingRows(rest.first(std::min(batch_size, rest.size())),
                                  plan.data().batch_tokens());
    rest = rest.subspan(rows.size());
    const PackedBatch batch = Pack(corpus_, rows, 0, kEvaluation);
    const LazyLogits logits =
        batch.HasTargets()
            ? network_.model().Forward(
                  Batch::From(batch).To(network_.parameters().device()),
                  /*training=*/false)
            : LazyLogits();
    visit({corpus_, rows, batch, logits, plan.spec().output().top()});
  }
  weights.AfterForward();
}

v1::Evaluation Predictor::Evaluate(absl::FunctionRef<void()> after_batch) {
  return EvaluateWith(corpus_, [&](const Corpus& corpus, Metrics& metrics) {
    Predictor(network_, corpus).Score([&](const ScoredBatch& scored) {
      metrics.Add(scored);
      after_batch();
    });
  });
}

absl::Status Predictor::WritePredictions(
    absl::FunctionRef<absl::Status(std::string_view)> write) {
  const auto formatter =
      RuntimeOf(corpus_.info.task()).MakeFormatter(corpus_.info);
  absl::Status written;
  Score([&](const ScoredBatch& scored) {
    if (!written.ok()) return;
    written = IsFinite(scored.logits) ? write(formatter->Add(scored))
                                      : NonFiniteOutput(scored.rows);
  });
  RETURN_IF_ERROR(written);
  return write(formatter->Finish());
}

}  // namespace rankfold
