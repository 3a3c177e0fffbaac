#ifndef RANKFOLD_CORE_NN_BUILDER_H_
#define RANKFOLD_CORE_NN_BUILDER_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/layers/layers.h"
#include "core/schema/model_graph.h"

namespace rankfold {

// What the parts of a model are made from. All must outlive the model.
struct Builder {
  const v1::LayerPlan& PlanOf(const Matrix& matrix) const {
    const auto found =
        std::ranges::find(plan.layers(), matrix.name, &v1::LayerPlan::name);
    TORCH_CHECK(found != plan.layers().end(), "the plan lacks ", matrix.name);
    return *found;
  }
  std::unique_ptr<Linear> MakeLinear(const Matrix& matrix) const {
    return factory.MakeLinear(PlanOf(matrix));
  }
  std::unique_ptr<Embedding> MakeEmbedding(const Matrix& matrix) const {
    return factory.MakeEmbedding(PlanOf(matrix));
  }

  const ModelGraph& graph;
  const v1::Plan& plan;
  LayerFactory& factory;
  Parameters& parameters;
  const Kernels& kernels;
};

class NormWeights {
 public:
  NormWeights(const Builder& builder, const NormLayer& layer)
      : weight_(&builder.parameters.AddConstant(layer.name + ".weight",
                                                builder.graph.width, 1)),
        bias_(layer.kind == NormLayer::Kind::kLayerNorm
                  ? &builder.parameters.AddConstant(layer.name + ".bias",
                                                    builder.graph.width, 0)
                  : nullptr),
        centres_(layer.kind != NormLayer::Kind::kRmsNorm),
        epsilon_(layer.epsilon.value_or(builder.graph.norm_epsilon)) {}

  // For the kernels that have the norm fused in.
  Norm Get() const {
    return {StoredValueOf(weight_), StoredValueOf(bias_), epsilon_};
  }

  // The norm alone. `seeds` are those of the tokens of `x`.
  at::Tensor Apply(const Kernels& kernels, const at::Tensor& x,
                   const at::Tensor& seeds) const {
    if (!centres_) return kernels.RmsNorm(x, ValueOf(weight_), epsilon_);
    Norm norm = Get();
    if (bias_ == nullptr) {
      norm.bias = norm.weight.new_zeros(norm.weight.sizes());
    }
    return kernels.DropAddNorm(x, x.new_zeros(x.sizes()), norm, {seeds});
  }

 private:
  const Parameter* weight_;
  const Parameter* bias_;
  bool centres_;
  double epsilon_;
};

// Hands out dropout sites in the order of use.
struct DropoutSites {
  Dropout Next() { return {seeds, probability, next++}; }
  // Sets the next `count` aside, for a block that may run twice.
  DropoutSites Take(int64_t count) {
    return {seeds, probability, std::exchange(next, next + count)};
  }

  at::Tensor seeds;
  double probability = 0;
  int64_t next = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_BUILDER_H_
