#ifndef RANKFOLD_CORE_LAYERS_LAYERS_H_
#define RANKFOLD_CORE_LAYERS_LAYERS_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>

#include "core/layers/parameters.h"
#include "kernels/kernels.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

class Linear {
 public:
  virtual ~Linear() = default;

  virtual at::Tensor Apply(const at::Tensor& x) const = 0;

  // Apply's result, for an output layer.
  virtual LazyLogits AsLogits(const at::Tensor& x) const = 0;

  // The rank between its two merged factors. Nothing if it is dense.
  virtual std::optional<int64_t> Rank() const { return std::nullopt; }

  // For a fused kernel, which is used only where some layer has a rank.
  virtual LowRank Factors() const = 0;
};

class Embedding {
 public:
  virtual ~Embedding() = default;

  virtual at::Tensor Lookup(const at::Tensor& ids) const = 0;

  // For an output layer that is tied to it. Only a dense embedding has one.
  virtual at::Tensor Table() const { return {}; }
};

// Makes a model's large layers, so that the model need not know the method.
// The factory must outlive them.
class LayerFactory {
 public:
  virtual ~LayerFactory() = default;

  virtual std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) = 0;
  virtual std::unique_ptr<Embedding> MakeEmbedding(
      const v1::LayerPlan& plan) = 0;
};

// The deviation of BERT's initial dense weights.
inline constexpr double kDenseDeviation = 0.02;

class DenseLinear : public Linear {
 public:
  // `role` is that of the weight.
  DenseLinear(const v1::LayerPlan& plan, Parameters& parameters,
              Role role = Role::kMatrix);

  at::Tensor Apply(const at::Tensor& x) const override;
  LazyLogits AsLogits(const at::Tensor& x) const override;
  LowRank Factors() const override;

  // (outputs, inputs)
  const Parameter& weight() const { return weight_; }
  // Null if it has none.
  const Parameter* bias() const { return bias_; }

 private:
  const Parameter& weight_;
  const Parameter* bias_;
};

std::unique_ptr<Embedding> MakeDenseEmbedding(const v1::LayerPlan& plan,
                                              Parameters& parameters);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_LAYERS_H_
