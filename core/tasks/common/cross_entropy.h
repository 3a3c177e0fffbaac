// The parts of a TaskRuntime for targets that are classes or tokens.

#ifndef RANKFOLD_CORE_TASKS_COMMON_CROSS_ENTROPY_H_
#define RANKFOLD_CORE_TASKS_COMMON_CROSS_ENTROPY_H_

#include <cstdint>
#include <string>

#include "core/tasks/runtime.h"

namespace rankfold {

class CrossEntropyObjective : public Objective {
 public:
  explicit CrossEntropyObjective(const v1::Plan& plan) {}

  at::Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
                  const Kernels& kernels) const override;
  at::Tensor CountTargets(const Batch& batch) const override;
};

// The loss and the accuracy.
class ClassMetrics : public Metrics {
 public:
  explicit ClassMetrics(const internal::CorpusInfo& info)
      : predictions_(info.summary().labels_size()) {}

  void Add(const ScoredBatch& scored) override;
  void Report(v1::Evaluation& evaluation) const override;

 protected:
  double count() const { return count_; }
  double total_loss() const { return loss_; }

 private:
  double count_ = 0;
  double loss_ = 0;
  double correct_ = 0;
  // How often each label was predicted. Empty for tokens.
  std::vector<double> predictions_;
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
