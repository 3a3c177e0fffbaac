#include "core/methods/galore/method.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_svd.h>
#include <ATen/ops/randn.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/methods/common/decompose.h"
#include "core/methods/common/samplers.h"
#include "core/methods/method.h"

namespace rankfold {
namespace {

using at::Tensor;

// Of the randomised SVD (Halko, Martinsson and Tropp, arXiv 0909.4061).
constexpr int64_t kSpareVectors = 10;
constexpr int kPowerIterations = 2;

// `galore` (arXiv 2403.03507): weights and gradients are dense, and the moments
// lie along each gradient's leading singular vectors.
class Galore : public Method {
 public:
  Galore(const v1::Plan& plan, Parameters& parameters)
      : Method(parameters), job_(plan.spec()), spec_(job_.method().galore()) {}

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) override {
    if (!plan.has_update_rank()) return Method::MakeLinear(plan);
    auto layer =
        std::make_unique<DenseLinear>(plan, parameters(), Role::kProjected);
    layers_.push_back({&layer->weight(), plan.update_rank()});
    return layer;
  }

  void Join(Optimizer& optimizer) override {
    const EntryRule& rule = optimizer.entry_rule();
    for (size_t index = 0; index < layers_.size(); ++index) {
      Allocate(layers_[index], rule);
      optimizer.Adopt(
          *layers_[index].matrix,
          [this, index, &rule](const Tensor& gradient, const Controls& now) {
            return Update(index, Widened(gradient), rule, now);
          },
          spec_.update_in_backward());
    }
  }

  bool NextStepIsCapturable() const override { return !refreshing_; }

  Tensor Differentiate(size_t passes, PassLoss loss_of) override {
    if (refreshing_) {
      ++refreshes_;
      captured_ = whole_ = 0;
    }
    return Method::Differentiate(passes, loss_of);
  }

  bool BetweenSteps(int64_t steps_taken, const EventSink& emit) override {
    refreshing_ = steps_taken % spec_.refresh_every_steps() == 0;
    return false;
  }

  void Describe(v1::Progress& progress) const override {
    v1::Subspace& figures = *progress.mutable_subspace();
    figures.set_changes(refreshes_);
    if (whole_ > 0 && std::isfinite(whole_)) {
      figures.set_captured_ratio(captured_ / whole_);
    }
  }

  void SerializeState(HostState& state) override {
    state.Serialize("refreshing", refreshing_);
    state.Serialize("refreshes", refreshes_);
    state.Serialize("captured", captured_);
    state.Serialize("whole", whole_);
  }

 private:
  struct Layer {
    const Parameter* matrix;
    int64_t rank;
    // (the shorter side, rank)
    Tensor basis;
    std::vector<Tensor> state;
    Tensor ranges;
  };

  void Allocate(Layer& layer, const EntryRule& rule) {
    const std::string& name = layer.matrix->name;
    const Tensor& value = layer.matrix->value;
    const int64_t shorter = std::min(value.size(0), value.size(1));
    const int64_t entries = value.numel() / shorter * layer.rank;
    layer.basis =
        parameters().AddBuffer(name + ".basis", {shorter, layer.rank});
    // The GPU's self-check takes steps before the first SVD.
    layer.basis.diagonal().fill_(1);
    for (const at::ScalarType type : rule.StateTypes(value.scalar_type())) {
      layer.state.push_back(parameters().AddBuffer(
          absl::StrCat(name, ".state.", layer.state.size()), {entries}, type));
    }
    layer.ranges = rule.AddRanges(parameters(), name, entries);
  }

  Tensor Update(size_t index, const Tensor& gradient, const EntryRule& rule,
                const Controls& now) {
    const Layer& layer = layers_[index];
    const bool transposed = gradient.size(0) >= gradient.size(1);
    const Tensor wide = transposed ? gradient.t() : gradient;
    if (refreshing_) {
      layer.basis.copy_(LeadingVectors(
          wide, layer.rank, spec_.svd(),
          GeneratorFor(job_.training().seed(), refreshes_, index)));
    }
    const Tensor projected = layer.basis.t().mm(wide);
    if (refreshing_) {
      captured_ += SumOfSquares(projected).item<double>();
      whole_ += SumOfSquares(gradient).item<double>();
    }
    // The rule moves these from 0, so they end as its step.
    const Tensor step = projected.new_zeros(projected.sizes());
    rule.Apply({{step.view(-1)}, projected.view(-1), layer.state, layer.ranges},
               {now.rate * spec_.scale(), now.step, now.gradient_scale}, 0);
    const Tensor left = transposed ? step.t() : layer.basis;
    const Tensor right = transposed ? layer.basis.t() : step;
    const StoredWeights weights = layer.matrix->Stored();
    const double decay = job_.optimizer().weight_decay();
    if (decay == 0) return weights.AddProduct(left, right);
    return weights.Add(
        left.mm(right).addcmul_(weights.Read(), now.rate, -decay));
  }

  const v1::JobSpec& job_;
  const v1::GaloreSpec& spec_;
  std::vector<Layer> layers_;
  bool refreshing_ = false;
  int64_t refreshes_ = 0;
  // Squared norms of the gradients at the latest refresh.
  double captured_ = 0;
  double whole_ = 0;
};

Tensor ByThinSvd(const Tensor& wide, int64_t rank) {
  return std::get<0>(at::linalg_svd(wide, /*full_matrices=*/false))
      .narrow(1, 0, rank);
}

Tensor ByRandomisedSvd(const Tensor& wide, int64_t rank,
                       const at::Generator& generator) {
  const auto span_of = [](const Tensor& columns) {
    return std::get<0>(at::linalg_qr(columns));
  };
  const Tensor sketch =
      at::randn({wide.size(1), rank + kSpareVectors}, generator);
  Tensor range = span_of(wide.mm(sketch.to(wide.options())));
  for (int i = 0; i < kPowerIterations; ++i) {
    range = span_of(wide.mm(span_of(wide.t().mm(range))));
  }
  return range.mm(ByThinSvd(range.t().mm(wide), rank));
}

}  // namespace

Tensor LeadingVectors(const Tensor& wide, int64_t rank, v1::GaloreSpec::Svd svd,
                      const at::Generator& generator) {
  const bool thin =
      svd == v1::GaloreSpec::SVD_THIN || rank + kSpareVectors >= wide.size(0);
  return DecomposeGradient(wide, [&](const Tensor& tame) {
    return (thin ? ByThinSvd(tame, rank)
                 : ByRandomisedSvd(tame, rank, generator))
        .to(wide.dtype());
  });
}

std::unique_ptr<Method> MakeGalore(const MethodSources& sources) {
  return std::make_unique<Galore>(sources.plan, sources.parameters);
}

}  // namespace rankfold
