#include "core/tasks/common/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

struct Outcome {
  double loss;
  int64_t predicted;
  bool correct;
};

// One for each label. The logits are formed a chunk at a time.
std::vector<Outcome> Outcomes(const ScoredBatch& scored) {
  const LazyLogits& logits = scored.logits;
  const std::vector<int64_t>& labels = scored.batch.ints(field::kLabels);
  std::vector<Outcome> outcomes;
  for (int64_t begin = 0; begin < std::ssize(labels); begin += logits.Chunk()) {
    const at::Tensor logs = logits.FormChunk(begin).log_softmax(1);
    const at::Tensor wanted =
        at::tensor(at::IntArrayRef(labels).slice(begin, logs.size(0)))
            .to(logs.device());
    const at::Tensor picked = logs.gather(1, wanted.unsqueeze(1)).cpu();
    const at::Tensor likeliest = logs.argmax(1).cpu();
    for (int64_t i = 0; i < picked.size(0); ++i) {
      const int64_t predicted = likeliest.const_data_ptr<int64_t>()[i];
      outcomes.push_back({-picked.const_data_ptr<float>()[i], predicted,
                          predicted == labels[begin + i]});
    }
  }
  return outcomes;
}

}  // namespace

at::Tensor CrossEntropyObjective::Loss(const Batch& batch,
                                       const ModelOutputs& outputs,
                                       const Kernels& kernels) const {
  return kernels.CrossEntropy(outputs.student, batch[field::kLabels]);
}

at::Tensor CrossEntropyObjective::CountTargets(const Batch& batch) const {
  return (batch[field::kLabels] >= 0).sum();
}

void ClassMetrics::Add(const ScoredBatch& scored) {
  for (const Outcome& outcome : Outcomes(scored)) {
    count_ += 1;
    loss_ += outcome.loss;
    correct_ += outcome.correct ? 1 : 0;
    if (!predictions_.empty()) ++predictions_[outcome.predicted];
  }
}

void ClassMetrics::Report(v1::Evaluation& evaluation) const {
  evaluation.set_loss(loss_ / count_);
  evaluation.set_accuracy(correct_ / count_);
  if (predictions_.empty()) return;
  evaluation.set_commonest_prediction_share(std::ranges::max(predictions_) /
                                            count_);
}

void LanguageMetrics::Add(const ScoredBatch& scored) {
  ClassMetrics::Add(scored);
  for (const int64_t label : scored.batch.ints(field::kLabels)) {
    if (label < info_.token_bytes_size()) {
      bytes_ += info_.token_bytes(static_cast<int>(label));
    }
  }
}

void LanguageMetrics::Report(v1::Evaluation& evaluation) const {
  ClassMetrics::Report(evaluation);
  // JSON has no infinity.
  if (const double perplexity = std::exp(evaluation.loss());
      std::isfinite(perplexity)) {
    evaluation.set_perplexity(perplexity);
  }
  if (bytes_ > 0) evaluation.set_nats_per_byte(total_loss() / bytes_);
}

std::string ClassFormatter::Add(const ScoredBatch& scored) {
  const auto& [rows, batch, logits, top] = scored;
  const at::Tensor all = logits.Form().softmax(1).cpu();
  std::string lines;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::span row(all.const_data_ptr<float>() + i * all.size(1),
                        all.size(1));
    Prediction line = {
        {"line", rows[i].line},
        {"label", data_.labels(static_cast<int>(std::ranges::max_element(row) -
                                                row.begin()))}};
    std::vector<int> order(row.size());
    std::iota(order.begin(), order.end(), 0);
    if (top > 0) {
      const int64_t kept = std::min<int64_t>(top, std::ssize(order));
      std::ranges::partial_sort(
          order, order.begin() + kept, {},
          [&](int label) { return std::pair(-row[label], label); });
      order.resize(kept);
    }
    // Indexing would search all earlier keys.
    Prediction::object_t probabilities;
    probabilities.reserve(order.size());
    for (const int label : order)
      probabilities.emplace_back(data_.labels(label), row[label]);
    line["probabilities"] = std::move(probabilities);
    lines += FinishLine(std::move(line), rows[i]);
  }
  return lines;
}

std::string PerplexityFormatter::Add(const ScoredBatch& scored) {
  const auto& [rows, batch, logits, top] = scored;
  const std::vector<Outcome> outcomes = Outcomes(scored);
  // Without them, every token has a label.
  const PackedBatch::Ints* places =
      batch.fields().contains(std::string(field::kTargetTokens))
          ? &batch.ints(field::kTargetTokens)
          : nullptr;
  std::string lines;
  int64_t next = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].line != line_) lines += Finish();
    line_ = rows[i].line;
    for (;
         next < std::ssize(outcomes) &&
         (places == nullptr ? next : (*places)[next]) < batch.offsets()[i + 1];
         ++next) {
      loss_ += outcomes[next].loss;
      ++tokens_;
    }
  }
  return lines;
}

std::string PerplexityFormatter::Finish() {
  if (line_ == 0) return "";
  Prediction line = {{"line", line_}, {"tokens", tokens_}};
  if (tokens_ > 0) {
    const double mean = loss_ / static_cast<double>(tokens_);
    line["loss"] = mean;
    line["perplexity"] = std::exp(mean);
  }
  line_ = 0;
  tokens_ = 0;
  loss_ = 0;
  return line.dump() + "\n";
}

}  // namespace rankfold
