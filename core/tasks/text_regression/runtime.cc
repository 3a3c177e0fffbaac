#include "core/tasks/runtime.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

using at::Tensor;
using Values = std::vector<double>;

// The squared error in units of the labels' deviation, so that the learning
// rate, the clipping and CoMERA's penalties suit labels of any scale.
class SquaredError : public Objective {
 public:
  explicit SquaredError(const v1::Plan& plan)
      : deviation_(plan.data().label_deviation()) {}

  Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
              const Kernels& kernels) const override {
    const Tensor& labels = batch[field::kValues];
    const Tensor errors =
        (outputs.student.Form().squeeze(1) - labels.nan_to_num())
            .masked_fill(labels.isnan(), 0) /
        deviation_;
    return errors.square().sum() / CountTargets(batch).clamp_min(1);
  }

  Tensor CountTargets(const Batch& batch) const override {
    return (~batch[field::kValues].isnan()).sum();
  }

 private:
  double deviation_;
};

Values Predicted(const ScoredBatch& scored) {
  const Tensor values = scored.logits.Form().cpu().contiguous();
  const float* first = values.const_data_ptr<float>();
  return {first, first + values.numel()};
}

// Nothing if either side is constant.
std::optional<double> Correlation(const Values& a, const Values& b) {
  const auto mean = [](const Values& values) {
    return std::accumulate(values.begin(), values.end(), 0.0) /
           static_cast<double>(values.size());
  };
  const double mean_a = mean(a);
  const double mean_b = mean(b);
  double ab = 0;
  double aa = 0;
  double bb = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    ab += (a[i] - mean_a) * (b[i] - mean_b);
    aa += (a[i] - mean_a) * (a[i] - mean_a);
    bb += (b[i] - mean_b) * (b[i] - mean_b);
  }
  if (aa == 0 || bb == 0) return std::nullopt;
  return std::clamp(ab / std::sqrt(aa * bb), -1.0, 1.0);
}

// Equal values share the mean of their ranks.
Values Ranks(const Values& values) {
  Values sorted = values;
  std::ranges::sort(sorted);
  Values ranks;
  for (const double value : values) {
    const auto ties = std::ranges::equal_range(sorted, value);
    ranks.push_back(static_cast<double>(ties.begin() - sorted.begin()) +
                    static_cast<double>(ties.size()) / 2);
  }
  return ranks;
}

class RegressionMetrics : public Metrics {
 public:
  explicit RegressionMetrics(const internal::CorpusInfo& info) {}

  void Add(const ScoredBatch& scored) override {
    std::ranges::copy(Predicted(scored), std::back_inserter(predicted_));
    std::ranges::copy(scored.batch.reals(field::kValues),
                      std::back_inserter(labels_));
  }

  void Report(v1::Evaluation& evaluation) const override {
    double squares = 0;
    for (size_t i = 0; i < labels_.size(); ++i) {
      squares += std::pow(predicted_[i] - labels_[i], 2);
    }
    evaluation.set_loss(squares / static_cast<double>(labels_.size()));
    // NaN has no rank, and such a loss ends the job.
    if (!std::isfinite(squares)) return;
    if (const auto pearson = Correlation(predicted_, labels_)) {
      evaluation.set_pearson(*pearson);
    }
    if (const auto spearman = Correlation(Ranks(predicted_), Ranks(labels_))) {
      evaluation.set_spearman(*spearman);
    }
  }

 private:
  Values predicted_, labels_;
};

class ValueFormatter : public PredictionFormatter {
 public:
  explicit ValueFormatter(const internal::CorpusInfo& info) {}

  std::string Add(const ScoredBatch& scored) override {
    const Values values = Predicted(scored);
    std::string lines;
    for (size_t i = 0; i < values.size(); ++i) {
      const Prediction line = {{"line", scored.rows[i].line},
                               {"value", values[i]}};
      lines += FinishLine(line, scored.rows[i]);
    }
    return lines;
  }
};

}  // namespace

const TaskRuntime& TextRegressionRuntime() {
  return RuntimeFrom<SquaredError, RegressionMetrics, ValueFormatter>();
}

}  // namespace rankfold
