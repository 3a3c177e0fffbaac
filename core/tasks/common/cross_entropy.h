// The parts of a TaskRuntime for targets that are classes or tokens.

#ifndef RANKFOLD_CORE_TASKS_COMMON_CROSS_ENTROPY_H_
#define RANKFOLD_CORE_TASKS_COMMON_CROSS_ENTROPY_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/tasks/common/class_tally.h"
#include "core/tasks/runtime.h"

namespace rankfold {

// Each label's weight from `training.class_weights` and `balance_classes`. The
// latter gives a label the inverse of `share(its count)`. Undefined if neither
// is set.
at::Tensor ClassWeightsOf(const v1::Plan& plan,
                          absl::FunctionRef<double(double)> share);

// The model's answer at one target.
struct Outcome {
  int64_t predicted;
  double probability;
  // 0 for a target with no label.
  double loss;
};

// One for each label of the batch. The logits are formed a chunk at a time.
std::vector<Outcome> Outcomes(const ScoredBatch& scored);

// Each label's probability, or the largest `top` of them.
Prediction ProbabilitiesOf(std::span<const float> row,
                           const v1::DataSummary& data, int top);

class CrossEntropyObjective : public Objective {
 public:
  explicit CrossEntropyObjective(const v1::Plan& plan);

  at::Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
                  const Kernels& kernels) const override;
  at::Tensor CountTargets(const Batch& batch) const override;

 private:
  double smoothing_;
  // It moves to the device in the first step, which is never captured.
  mutable at::Tensor weights_;
};

// The loss and the accuracy, and with labels their own figures.
class ClassMetrics : public Metrics {
 public:
  explicit ClassMetrics(const internal::CorpusInfo& info)
      : data_(info.summary()),
        predictions_(data_.labels_size()),
        tally_({data_.labels().begin(), data_.labels().end()}) {}

  void Add(const ScoredBatch& scored) override;
  void Report(v1::Evaluation& evaluation) const override;

 protected:
  double count() const { return count_; }
  double total_loss() const { return loss_; }

 private:
  const v1::DataSummary& data_;
  double count_ = 0;
  double loss_ = 0;
  double correct_ = 0;
  // How often each label was predicted. Empty for tokens.
  std::vector<double> predictions_;
  ClassTally tally_;
};

// Also the perplexity and the nats per byte.
class LanguageMetrics : public ClassMetrics {
 public:
  explicit LanguageMetrics(const internal::CorpusInfo& info)
      : ClassMetrics(info), info_(info) {}

  void Add(const ScoredBatch& scored) override;
  void Report(v1::Evaluation& evaluation) const override;

 private:
  const internal::CorpusInfo& info_;
  double bytes_ = 0;
};

// Each row's likeliest label, and every label's probability.
class ClassFormatter : public PredictionFormatter {
 public:
  explicit ClassFormatter(const internal::CorpusInfo& info)
      : data_(info.summary()) {}

  std::string Add(const ScoredBatch& scored) override;

 private:
  const v1::DataSummary& data_;
};

// Each text's loss and perplexity. Its parts may lie in several batches.
class PerplexityFormatter : public PredictionFormatter {
 public:
  explicit PerplexityFormatter(const internal::CorpusInfo& info) {}

  std::string Add(const ScoredBatch& scored) override;
  std::string Finish() override;

 private:
  int line_ = 0;
  int64_t tokens_ = 0;
  double loss_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_COMMON_CROSS_ENTROPY_H_
