#include "core/assess/baselines.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include "core/assess/linear_model.h"
#include "core/assess/warnings.h"
#include "core/data/batches.h"
#include "core/tasks/registry.h"
#include "core/tasks/runtime.h"

namespace rankfold {
namespace {

using Rows = std::span<const Example>;

v1::Evaluation Evaluate(
    const Corpus& corpus, std::string_view name,
    absl::FunctionRef<LazyLogits(Rows, const PackedBatch&)> logits_of) {
  constexpr size_t kBatchRows = 16;
  const auto metrics = RuntimeOf(corpus.info.task()).MakeMetrics(corpus.info);
  for (const Rows rows : MicroBatches(corpus.eval, kBatchRows)) {
    const PackedBatch batch = Pack(corpus, rows, 0, kEvaluation);
    if (batch.HasTargets()) metrics->Add({rows, batch, logits_of(rows, batch)});
  }
  v1::Evaluation evaluation;
  evaluation.set_name(name);
  evaluation.set_rows(std::ssize(corpus.eval));
  metrics->Report(evaluation);
  return evaluation;
}

v1::Evaluation Evaluate(const Corpus& corpus, std::string_view name,
                        const LinearModel& model) {
  return Evaluate(corpus, name, [&](Rows rows, const PackedBatch&) {
    std::vector<float> scores;
    for (const Example& row : rows) {
      std::ranges::copy(model.Predict(row), std::back_inserter(scores));
    }
    return LazyLogits{at::eye(std::ssize(rows)),
                      at::tensor(scores).view({-1, model.outputs()}).t()};
  });
}

v1::Evaluation EvaluateUnigrams(const Corpus& corpus) {
  std::vector<double> counts(corpus.info.summary().vocabulary_size(), 0.5);
  for (const Example& row : corpus.train) {
    for (const int32_t id : corpus.TokensOf(row)) ++counts[id];
  }
  const at::Tensor logs = at::tensor(counts).log().to(at::kFloat).unsqueeze(1);
  return Evaluate(corpus, "unigram", [&](Rows, const PackedBatch& batch) {
    return LazyLogits{at::ones({std::ssize(batch.ints(field::kLabels)), 1}),
                      logs};
  });
}

}  // namespace

v1::Evaluation EvaluateBaselines(const Corpus& corpus) {
  if (TaskOf(corpus.info.task()).row_format().label ==
      RowFormat::Label::kNone) {
    return EvaluateUnigrams(corpus);
  }
  v1::Evaluation constant = EvaluateConstant(corpus);
  LinearModel model(corpus);
  model.Fit();
  v1::Evaluation linear = Evaluate(corpus, "linear", model);
  return IsBetter(linear, constant) ? linear : constant;
}

v1::Evaluation EvaluateConstant(const Corpus& corpus) {
  return Evaluate(corpus, "constant", LinearModel(corpus));
}

}  // namespace rankfold
