#include "core/methods/folding.h"

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <cmath>

namespace rankfold {
namespace {

using at::Tensor;

class ChangedLinear : public DenseLinear {
 public:
  ChangedLinear(const v1::LayerPlan& plan, Parameters& parameters, Role role,
                const FoldingMethod& method, size_t index)
      : DenseLinear(plan, parameters, role), method_(method), index_(index) {}

  // Unless `down` is trained, the backward pass keeps only the thin product.
  Tensor Apply(const Tensor& x) const override {
    const auto [up, down] = method_.InPass(index_);
    const Tensor y = DenseLinear::Apply(x);
    return up.defined() ? y.addmm_(x.mm(down.t()), up.t()) : y;
  }

  Logits Unformed(const Tensor& x) const override {
    TORCH_CHECK(false, "an output layer takes no low-rank change");
  }

 private:
  const FoldingMethod& method_;
  size_t index_;
};

}  // namespace

FoldingMethod::FoldingMethod(const v1::Plan& plan, Parameters& parameters,
                             Role role, int64_t fold_every)
    : Method(parameters), plan_(plan), role_(role), fold_every_(fold_every) {}

std::unique_ptr<Linear> FoldingMethod::MakeLinear(const v1::LayerPlan& plan) {
  if (!plan.has_update_rank()) return Method::MakeLinear(plan);
  const size_t index = matrices_.size();
  auto layer =
      std::make_unique<ChangedLinear>(plan, parameters(), role_, *this, index);
  matrices_.push_back(&layer->weight());
  AddLayer(plan, index);
  return layer;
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
  Tensor changed;
  Tensor whole;
  for (size_t layer = 0; layer < matrices_.size(); ++layer) {
    const auto [up, down] = ToFold(layer);
    const StoredWeights weights = matrices_[layer]->Stored();
    weights.AddProduct(up, down);
    if (layer == 0) changed = up.new_zeros({}), whole = up.new_zeros({});
    // The product's squared norm, without the product.
    changed += (up.t().mm(up) * down.mm(down.t())).sum();
    whole += SumOfSquares(weights.values);
    Folded(layer);
  }
  change_ratio_ = (changed.clamp_min(0) / whole).sqrt().item<double>();
}

void FoldingMethod::Describe(v1::Progress& progress) const {
  v1::Subspace& figures = *progress.mutable_subspace();
  figures.set_changes(folds_);
  if (std::isfinite(change_ratio_)) figures.set_change_ratio(change_ratio_);
}

void FoldingMethod::Keep(HostState& state) {
  state.Keep("folds", folds_);
  state.Keep("change_ratio", change_ratio_);
}

}  // namespace rankfold
