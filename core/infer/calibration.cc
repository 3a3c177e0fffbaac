#include "core/infer/calibration.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <memory>

#include "common/status.h"
#include "core/data/batches.h"
#include "core/methods/method.h"
#include "core/nn/model.h"
#include "core/plan/planned_model.h"
#include "core/schema/covariances.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

using at::Tensor;

// Softens the model's answers, so that the runners-up count too.
constexpr double kTemperature = 2;
// The weight of keeping the vectors that the head reads, beside its answers.
constexpr double kFeatureWeight = 0.3;

// The sums of a vector, and of its outer products.
class Moments {
 public:
  void Add(const Tensor& vectors) {
    const c10::NoGradGuard no_gradients;
    const Tensor x = vectors.detach();
    const int64_t width = x.size(1);
    const bool whole = width <= kWidestCovariance;
    if (count_ == 0) {
      // Far from zero, the sums would lose the covariance in rounding.
      origin_ = x.mean(0);
      sum_ = x.new_zeros({width});
      products_ = whole ? x.new_zeros({width, width}) : x.new_zeros({width});
    }
    const Tensor shifted = x - origin_;
    count_ += x.size(0);
    sum_ += shifted.sum(0);
    if (whole) {
      products_.addmm_(shifted.t(), shifted);
    } else {
      products_ += shifted.square().sum(0);
    }
  }

  // Both are undefined if nothing was added.
  Tensor Mean() const {
    return count_ == 0 ? Tensor() : (origin_ + sum_ / count_).cpu();
  }
  Tensor Covariance(bool about_mean) const {
    if (count_ == 0) return {};
    const auto square = [&](const Tensor& vector) {
      return products_.dim() == 1 ? vector.square() : vector.outer(vector);
    };
    Tensor covariance = products_ / count_ - square(sum_ / count_);
    if (!about_mean) covariance += square(origin_ + sum_ / count_);
    return covariance.cpu();
  }

 private:
  int64_t count_ = 0;
  Tensor origin_, sum_, products_;
};

struct Record {
  Moments inputs, gradients;
};

// Of the layers that the current passes measure.
using Records = std::map<std::string, Record>;

// Has the gradient of a layer's output recorded.
Tensor Watched(Tensor y, Record& record) {
  // No weight has a gradient, so one starts at the first layer that is
  // measured.
  if (!y.requires_grad()) y = y + y.new_zeros({}).set_requires_grad(true);
  y.register_hook(
      [&record](const Tensor& gradient) { record.gradients.Add(gradient); });
  return y;
}

class MeasuredLinear : public Linear {
 public:
  MeasuredLinear(std::unique_ptr<Linear> layer, std::string name,
                 Records& records)
      : layer_(std::move(layer)), name_(std::move(name)), records_(records) {}

  Tensor Apply(const Tensor& x) const override {
    if (!records_.contains(name_)) return layer_->Apply(x);
    records_[name_].inputs.Add(x);
    return Watched(layer_->Apply(x), records_[name_]);
  }
  LazyLogits AsLogits(const Tensor& x) const override {
    if (records_.contains(name_)) records_[name_].inputs.Add(x);
    return layer_->AsLogits(x);
  }
  LowRank Factors() const override {
    TORCH_CHECK(false, "a layer inside a fused kernel cannot be measured");
  }

 private:
  std::unique_ptr<Linear> layer_;
  std::string name_;
  Records& records_;
};

class MeasuredEmbedding : public Embedding {
 public:
  MeasuredEmbedding(std::unique_ptr<Embedding> layer, std::string name,
                    Records& records)
      : layer_(std::move(layer)), name_(std::move(name)), records_(records) {}

  Tensor Lookup(const Tensor& ids) const override {
    Tensor rows = layer_->Lookup(ids);
    return records_.contains(name_) ? Watched(rows, records_[name_]) : rows;
  }
  Tensor Table() const override { return layer_->Table(); }

 private:
  std::unique_ptr<Embedding> layer_;
  std::string name_;
  Records& records_;
};

Tensor UnitRows(const Tensor& rows) {
  return rows / at::linalg_vector_norm(rows, 2, {1}, /*keepdim=*/true)
                    .clamp_min(1e-30);
}

// A frozen dense model whose layers can be measured.
class Calibration : public LayerFactory {
 public:
  Calibration(const v1::Plan& plan, const Corpus& corpus, int tokens,
              Placement placement)
      : plan_(plan),
        corpus_(corpus),
        tokens_(tokens),
        dense_plan_(CalibrationPlan(plan)),
        graph_(GraphOf(dense_plan_)),
        parameters_(plan.spec().training().seed(),
                    {.device = placement.device,
                     .is_frozen = [](const std::string&) { return true; }}),
        dense_(parameters_),
        model_(MakeModel(
            {graph_, dense_plan_, *this, parameters_, placement.kernels})) {}

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) final {
    return std::make_unique<MeasuredLinear>(dense_.MakeLinear(plan),
                                            plan.name(), records_);
  }
  std::unique_ptr<Embedding> MakeEmbedding(const v1::LayerPlan& plan) final {
    return std::make_unique<MeasuredEmbedding>(dense_.MakeEmbedding(plan),
                                               plan.name(), records_);
  }

  absl::Status Load(const Pretrained& model, const ImportOptions& options) {
    return ImportModel(model, dense_plan_, parameters_, options).status();
  }

  LayerStatistics Take(const v1::LayerPlan& layer) {
    if (layer.embedding() && !IsPlainTable(layer)) return {};
    if (!records_.contains(layer.name())) MeasureFrom(layer);
    const Record record = std::move(records_.extract(layer.name()).mapped());
    // A bias can make up for an error in the mean.
    return {layer.bias() ? record.inputs.Mean() : Tensor(),
            layer.embedding() ? TokenWeights(layer.rows())
                              : record.inputs.Covariance(layer.bias()),
            record.gradients.Covariance(/*about_mean=*/false)};
  }

 private:
  // With as many later layers as the memory allows.
  void MeasureFrom(const v1::LayerPlan& first) {
    records_.clear();
    int64_t entries = 0;
    for (const v1::LayerPlan& layer : plan_.layers()) {
      if (records_.empty() && layer.name() != first.name()) continue;
      entries += CovarianceEntries(layer);
      if (!records_.empty() && entries > kMostCovarianceEntries) break;
      if (CovarianceEntries(layer) > 0) records_[layer.name()];
    }
    const v1::TrainingSpec& training = plan_.spec().training();
    BatchSchedule schedule(corpus_, training);
    at::Generator generator = at::detail::createCPUGenerator(training.seed());
    int64_t tokens = 0;
    for (int64_t step = 0; step < schedule.steps_per_epoch(); ++step) {
      for (const auto rows :
           MicroBatches(schedule.RowsOf(step), training.micro_batch_size())) {
        if (tokens >= tokens_) return;
        tokens += CountTokens(rows);
        const PackedBatch batch = Pack(corpus_, rows, 0, kEvaluation);
        if (batch.HasTargets()) Pass(Batch::From(batch), generator);
      }
    }
  }

  void Pass(const Batch& batch, at::Generator& generator) {
    const LazyLogits logits =
        model_->Forward(batch.To(parameters_.device()), /*training=*/false);
    if (!logits.features.requires_grad()) return;
    const auto noise = [&](const Tensor& like) {
      return at::empty(like.sizes()).normal_(0, 1, generator).to(like.device());
    };
    Tensor direction = UnitRows(noise(logits.features));
    // A new head has no answers yet.
    if (plan_.new_tensors().empty()) {
      direction = kFeatureWeight * direction +
                  UnitRows(AnswerDirections(logits, noise));
    }
    logits.features.backward(direction);
  }

  // For each row of features, a random gradient whose covariance is the Fisher
  // information of the model's own answer.
  static Tensor AnswerDirections(const LazyLogits& logits, const auto& noise) {
    const c10::NoGradGuard no_gradients;
    std::vector<Tensor> parts;
    for (int64_t begin = 0; begin < logits.features.size(0);
         begin += logits.Chunk()) {
      const Tensor shares =
          logits.FormChunk(begin).div_(kTemperature).softmax(1);
      const Tensor drawn = noise(shares).mul_(shares.sqrt());
      // One output is a number, and not a choice.
      if (shares.size(1) > 1) {
        drawn.sub_(shares * drawn.sum(1, /*keepdim=*/true));
      }
      parts.push_back(drawn.mm(logits.weight));
    }
    return at::cat(parts);
  }

  // The counts themselves would leave nothing for the rare words, which often
  // say the most.
  Tensor TokenWeights(int64_t rows) const {
    const Tensor counts = at::ones({rows});
    if (graph_.transformer() == nullptr) return counts.sqrt();
    auto* count = counts.mutable_data_ptr<float>();
    for (const Example& row : corpus_.train) {
      for (const int32_t id : corpus_.TokensOf(row)) ++count[id];
    }
    return counts.sqrt();
  }

  const v1::Plan& plan_;
  const Corpus& corpus_;
  int tokens_;
  const v1::Plan dense_plan_;
  const ModelGraph graph_;
  Records records_;
  Parameters parameters_;
  Method dense_;
  std::unique_ptr<Model> model_;
};

}  // namespace

absl::StatusOr<ImportOptions> Calibrate(const Pretrained& model,
                                        const v1::Plan& plan,
                                        const Corpus& corpus, int tokens,
                                        Placement placement) {
  ImportOptions options{corpus.info.original_ids()};
  if (tokens == 0) return options;
  const auto calibration =
      std::make_shared<Calibration>(plan, corpus, tokens, placement);
  RETURN_IF_ERROR(calibration->Load(model, options));
  options.statistics = [calibration](const v1::LayerPlan& layer) {
    return calibration->Take(layer);
  };
  return options;
}

}  // namespace rankfold
