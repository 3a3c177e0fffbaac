#include <ATen/TensorOperators.h>
#include <ATen/ops/softplus.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/tasks/common/class_tally.h"
#include "core/tasks/common/cross_entropy.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

// Summed over a row's labels. A weight is that of the rows which have its
// label.
class BinaryCrossEntropy : public Objective {
 public:
  explicit BinaryCrossEntropy(const v1::Plan& plan)
      : labels_(plan.data().labels_size()),
        smoothing_(plan.spec().training().label_smoothing()) {
    const auto rows = static_cast<double>(plan.data().train_rows() -
                                          plan.data().unlabelled_rows());
    weights_ = ClassWeightsOf(plan, [&](double count) {
      return count / std::max(rows - count, 1.0);
    });
  }

  at::Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
                  const Kernels& kernels) const override {
    const at::Tensor given = batch[field::kValues].view({-1, labels_});
    const at::Tensor wanted =
        given.nan_to_num() * (1 - smoothing_) + smoothing_ / 2;
    const at::Tensor logits = outputs.student.Form();
    at::Tensor present = wanted * at::softplus(-logits);
    if (weights_.defined()) {
      weights_ = weights_.to(logits.device());
      present = present * weights_;
    }
    return (present + (1 - wanted) * at::softplus(logits))
               .masked_fill(given.isnan(), 0)
               .sum() /
           CountTargets(batch).clamp_min(1);
  }

  at::Tensor CountTargets(const Batch& batch) const override {
    return (~batch[field::kValues].view({-1, labels_}).select(1, 0).isnan())
        .sum();
  }

 private:
  int64_t labels_;
  double smoothing_;
  // As in CrossEntropyObjective.
  mutable at::Tensor weights_;
};

// Without a threshold in the summary, it reports only the loss, and the
// threshold that gives these rows the best micro F1.
class LabelSetMetrics : public Metrics {
 public:
  explicit LabelSetMetrics(const internal::CorpusInfo& info)
      : data_(info.summary()),
        tally_({data_.labels().begin(), data_.labels().end()}) {}

  void Add(const ScoredBatch& scored) override {
    const at::Tensor logits = scored.logits.Form().cpu().contiguous();
    const at::Tensor shares = logits.sigmoid();
    const std::vector<float>& values = scored.batch.reals(field::kValues);
    rows_ += static_cast<double>(scored.rows.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const bool truth = values[i] > 0;
      const double against =
          (truth ? -1.0 : 1.0) * logits.const_data_ptr<float>()[i];
      loss_ +=
          std::max(against, 0.0) + std::log1p(std::exp(-std::abs(against)));
      const double share = shares.const_data_ptr<float>()[i];
      if (std::isnan(share)) continue;
      ++by_hundredths_[static_cast<size_t>(share * 100)][truth ? 1 : 0];
      const int label = static_cast<int>(i % data_.labels_size());
      const bool predicted = share >= data_.threshold();
      tally_.AddDecision(label, truth, predicted);
      if (truth == predicted) continue;
      const std::string_view name = data_.labels(label);
      tally_.AddMistake(scored.rows[i / data_.labels_size()].line,
                        truth ? name : "", predicted ? name : "",
                        predicted ? share : 1 - share);
    }
  }

  void Report(v1::Evaluation& evaluation) const override {
    evaluation.set_loss(loss_ / rows_);
    evaluation.set_threshold(data_.has_threshold() ? data_.threshold()
                                                   : BestThreshold());
    if (data_.has_threshold()) tally_.Report(evaluation);
  }

 private:
  // Of equally good ones, the nearest to a half.
  double BestThreshold() const {
    double truths = 0;
    for (const auto& counts : by_hundredths_) truths += counts[1];
    double right = 0;
    double predictions = 0;
    std::tuple best(0.0, 0, 50);
    for (int hundredths = 100; hundredths > 0; --hundredths) {
      right += by_hundredths_[hundredths][1];
      predictions +=
          by_hundredths_[hundredths][0] + by_hundredths_[hundredths][1];
      best =
          std::max(best, std::tuple(right / std::max(truths + predictions, 1.0),
                                    -std::abs(hundredths - 50), hundredths));
    }
    return std::get<2>(best) / 100.0;
  }

  const v1::DataSummary& data_;
  ClassTally tally_;
  double rows_ = 0;
  double loss_ = 0;
  // By probability: how many labels are absent, and how many present.
  std::array<std::array<double, 2>, 101> by_hundredths_{};
};

class LabelSetFormatter : public PredictionFormatter {
 public:
  explicit LabelSetFormatter(const internal::CorpusInfo& info)
      : data_(info.summary()) {}

  std::string Add(const ScoredBatch& scored) override {
    const at::Tensor all = scored.logits.Form().sigmoid().cpu().contiguous();
    std::string lines;
    for (size_t i = 0; i < scored.rows.size(); ++i) {
      const std::span row(all.const_data_ptr<float>() + i * all.size(1),
                          all.size(1));
      Prediction labels = Prediction::array();
      for (int label = 0; label < data_.labels_size(); ++label) {
        if (row[label] >= data_.threshold()) {
          labels.push_back(data_.labels(label));
        }
      }
      lines += FinishLine(
          {{"line", scored.rows[i].line},
           {"labels", std::move(labels)},
           {"probabilities", ProbabilitiesOf(row, data_, scored.top)}},
          scored.rows[i]);
    }
    return lines;
  }

 private:
  const v1::DataSummary& data_;
};

}  // namespace

const TaskRuntime& MultiLabelClassificationRuntime() {
  return RuntimeFrom<BinaryCrossEntropy, LabelSetMetrics, LabelSetFormatter>();
}

}  // namespace rankfold
