#include "core/methods/common/folding.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <cmath>

#include "core/methods/common/samplers.h"
#include "kernels/dense_operators.h"

namespace rankfold {
namespace {

using at::Tensor;

class ChangedLinear : public DenseLinear {
 public:
  ChangedLinear(const v1::LayerPlan& plan, Parameters& parameters, Role role,
                const FoldingMethod& method, size_t index)
      : DenseLinear(plan, parameters, role), method_(method), index_(index) {}

  Tensor Apply(const Tensor& x) const override {
    const auto [up, down] = method_.InPass(index_);
    if (!up.defined()) return DenseLinear::Apply(x);
    return LowRankChangedProduct(x, weight().value, ValueOf(bias()), up, down);
  }

  LazyLogits AsLogits(const Tensor& x) const override {
    TORCH_CHECK(false, "an output layer takes no low-rank change");
  }
  LowRank Factors() const override {
    TORCH_CHECK(false, "a fused kernel takes no low-rank change");
  }

 private:
  const FoldingMethod& method_;
  size_t index_;
};

// To one of the two nearest BF16 numbers, so that the mean is exact.
Tensor RoundedAtRandom(const Tensor& exact, const at::Generator& generator) {
  constexpr int kDropped = 1 << 16;
  const Tensor noise =
      at::randint(kDropped, exact.sizes(), generator, at::kInt);
  return noise.to(exact.device())
      .add_(exact.view(at::kInt))
      .bitwise_and_(-kDropped)
      .view(at::kFloat);
}

}  // namespace

FoldingMethod::FoldingMethod(const v1::Plan& plan, Parameters& parameters,
                             Role role, int64_t fold_every)
    : Method(parameters),
      plan_(plan),
      role_(role),
      fold_every_(fold_every),
      decay_(at::zeros({}, parameters.device())) {}

std::unique_ptr<Linear> FoldingMethod::MakeLinear(const v1::LayerPlan& plan) {
  if (!plan.has_update_rank()) return Method::MakeLinear(plan);
  const size_t index = matrices_.size();
  auto layer =
      std::make_unique<ChangedLinear>(plan, parameters(), role_, *this, index);
  matrices_.push_back(&layer->weight());
  AddLayer(plan, index);
  return layer;
}

void FoldingMethod::Join(Optimizer& optimizer) {
  rate_ = optimizer.learning_rate();
}

void FoldingMethod::AfterUpdate() {
  const double decay = plan_.spec().optimizer().weight_decay();
  if (decay > 0 && role_ != Role::kFrozen) decay_.add_(rate_, decay);
}

bool FoldingMethod::ActsAfter(int64_t steps_taken) const {
  return steps_taken > 0 &&
         (steps_taken % fold_every_ == 0 || steps_taken == plan_.total_steps());
}

bool FoldingMethod::BetweenSteps(int64_t steps_taken, const EventSink& emit) {
  if (ActsAfter(steps_taken)) Fold();
  return false;
}

void FoldingMethod::Fold() {
  const c10::NoGradGuard no_gradients;
  ++folds_;
  const double kept = std::exp(-decay_.item<double>());
  decay_.zero_();
  Tensor changed = decay_.clone();
  Tensor whole = decay_.clone();
  for (size_t layer = 0; layer < matrices_.size(); ++layer) {
    const auto [up, down] = ToFold(layer);
    const StoredWeights weights = matrices_[layer]->Stored();
    const Tensor exact = weights.Read().addmm_(up, down, kept);
    // To the nearest, a one-part weight would lose every small change.
    weights.Write(weights.narrow() && !weights.rest.defined()
                      ? RoundedAtRandom(
                            exact, GeneratorFor(plan_.spec().training().seed(),
                                                -folds_, layer))
                      : exact);
    // The product's squared norm, without the product.
    changed += (up.t().mm(up) * down.mm(down.t())).sum();
    whole += SumOfSquares(weights.values);
    Folded(layer);
  }
  change_ratio_ = (changed.clamp_min(0) / whole).sqrt().item<double>();
}

NamedTensors FoldingMethod::Snapshot() const {
  const c10::NoGradGuard no_gradients;
  NamedTensors tensors = Method::Snapshot();
  for (size_t layer = 0; layer < matrices_.size(); ++layer) {
    if (const auto [up, down] = InPass(layer); up.defined()) {
      tensors.at(matrices_[layer]->name)
          .addmm_(Widened(up).cpu(), Widened(down).cpu());
    }
  }
  return tensors;
}

void FoldingMethod::Describe(v1::Progress& progress) const {
  v1::Subspace& figures = *progress.mutable_subspace();
  figures.set_changes(folds_);
  if (std::isfinite(change_ratio_)) figures.set_change_ratio(change_ratio_);
}

void FoldingMethod::SerializeState(HostState& state) {
  state.Serialize("folds", folds_);
  state.Serialize("change_ratio", change_ratio_);
}

}  // namespace rankfold
