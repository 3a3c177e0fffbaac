#include "core/methods/common/estimator.h"

namespace rankfold {

using at::Tensor;

Estimator::Change Estimator::InPass(size_t layer) const {
  return {ValueOf(layers_[layer].factor), layers_[layer].subspace.t()};
}

UpdateTerms Estimator::Terms(const Tensor& loss) {
  UpdateTerms terms;
  terms.groups[role_].step = steps_since_fold_.add_(1);
  return terms;
}

NamedTensors Estimator::State() const {
  NamedTensors state = FoldingMethod::State();
  state["steps_since_fold"] = steps_since_fold_;
  return state;
}

void Estimator::AddLayer(const v1::LayerPlan& plan, size_t layer) {
  const int64_t rank = plan.update_rank();
  layers_.push_back(
      {&parameters().Add(plan.name() + ".up", role_,
                         at::zeros({plan.columns(), rank})),
       parameters().AddBuffer(plan.name() + ".subspace", {plan.rows(), rank})});
  layers_.back().subspace.copy_(Estimator::NextSubspace(layer));
}

Estimator::Change Estimator::ToFold(size_t layer) const {
  return {layers_[layer].factor->Stored().Read(), layers_[layer].subspace.t()};
}

void Estimator::Folded(size_t layer) {
  const auto& [factor, subspace] = layers_[layer];
  factor->Stored().Write(subspace.new_zeros(factor->value.sizes()));
  // The moments belong to the old subspace.
  for (const Tensor& state : factor->state) state.zero_();
  steps_since_fold_.zero_();
  subspace.copy_(NextSubspace(layer));
}

Tensor Estimator::NextSubspace(size_t layer) {
  return DrawSubspace(sampler_, ShapeOf(layer),
                      GeneratorFor(seed(), folds(), layer));
}

Subspace Estimator::ShapeOf(size_t layer) const {
  const Tensor& subspace = layers_[layer].subspace;
  return {subspace.size(0), subspace.size(1), scale_};
}

}  // namespace rankfold
