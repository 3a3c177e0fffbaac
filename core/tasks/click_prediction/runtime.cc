#include <cmath>

#include "core/tasks/click_prediction/roc_curve.h"
#include "core/tasks/common/cross_entropy.h"

namespace rankfold {
namespace {

class ClickMetrics : public ClassMetrics {
 public:
  using ClassMetrics::ClassMetrics;

  void Add(const ScoredBatch& scored) override {
    ClassMetrics::Add(scored);
    const at::Tensor scores =
        scored.logits.Form().select(1, 1).contiguous().cpu();
    const float* score = scores.const_data_ptr<float>();
    for (const int64_t label : scored.batch.ints(field::kLabels)) {
      predicted_ += 1 / (1 + std::exp(-static_cast<double>(*score)));
      curve_.Add(*score++, label == 1);
      clicks_ += static_cast<double>(label);
    }
  }

  void Report(v1::Evaluation& evaluation) const override {
    ClassMetrics::Report(evaluation);
    const std::optional<double> area = curve_.Area();
    if (!area) return;
    const double rate = clicks_ / count();
    evaluation.set_auc(*area);
    evaluation.set_calibration(predicted_ / clicks_);
    evaluation.set_normalised_cross_entropy(
        evaluation.loss() /
        -(rate * std::log(rate) + (1 - rate) * std::log1p(-rate)));
  }

 private:
  RocCurve curve_;
  double clicks_ = 0;
  double predicted_ = 0;
};

}  // namespace

const TaskRuntime& ClickPredictionRuntime() {
  return RuntimeFrom<CrossEntropyObjective, ClickMetrics, ClassFormatter>();
}

}  // namespace rankfold
