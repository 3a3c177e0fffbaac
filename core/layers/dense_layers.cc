#include "core/layers/autograd.h"
#include "core/layers/layers.h"
#include "kernels/step_formats.h"

namespace rankfold {
namespace {

class DenseEmbedding : public Embedding {
 public:
  DenseEmbedding(const v1::LayerPlan& plan, Parameters& parameters)
      : table_(parameters.AddNormal(plan.name() + ".weight", Role::kMatrix,
                                    {plan.rows(), plan.columns()},
                                    kDenseDeviation)) {}

  at::Tensor Lookup(const at::Tensor& ids) const override {
    return DenseLookup(table_.value, ids);
  }
  at::Tensor Table() const override { return ValueOf(&table_); }

 private:
  const Parameter& table_;
};

}  // namespace

DenseLinear::DenseLinear(const v1::LayerPlan& plan, Parameters& parameters,
                         Role role)
    : weight_(parameters.AddNormal(plan.name() + ".weight", role,
                                   {plan.columns(), plan.rows()},
                                   kDenseDeviation)),
      bias_(plan.bias() ? &parameters.AddConstant(plan.name() + ".bias",
                                                  plan.columns(), 0)
                        : nullptr) {}

at::Tensor DenseLinear::Apply(const at::Tensor& x) const {
  return DenseProduct(x, weight_.value, ValueOf(bias_));
}

LazyLogits DenseLinear::AsLogits(const at::Tensor& x) const {
  const at::Tensor& stored = weight_.value;
  // A wide copy of a language model's output layer would be its largest tensor.
  return {
      x,
      TakesBf16(x, stored.size(0), stored.size(1)) ? stored : Widened(stored),
      ValueOf(bias_)};
}

LowRank DenseLinear::Factors() const {
  return {.b = ValueOf(&weight_).t(), .bias = ValueOf(bias_)};
}

std::unique_ptr<Embedding> MakeDenseEmbedding(const v1::LayerPlan& plan,
                                              Parameters& parameters) {
  return std::make_unique<DenseEmbedding>(plan, parameters);
}

}  // namespace rankfold
