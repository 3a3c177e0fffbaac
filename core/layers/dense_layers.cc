#include "core/layers/layers.h"

namespace rankfold {
namespace {

class DenseLinear : public Linear {
 public:
  DenseLinear(const v1::LayerPlan& plan, Parameters& parameters)
      : weight_(parameters.AddNormal(plan.name() + ".weight", Role::kMatrix,
                                     {plan.columns(), plan.rows()},
                                     kDenseDeviation)),
        bias_(plan.bias() ? &parameters.AddConstant(plan.name() + ".bias",
                                                    plan.columns(), 0)
                          : nullptr) {}

  at::Tensor Apply(const at::Tensor& x) const override {
    return Unformed(x).Form();
  }
  Logits Unformed(const at::Tensor& x) const override {
    return {x, weight_.value, ValueOf(bias_)};
  }

 private:
  const Parameter& weight_;
  const Parameter* bias_;
};

class DenseEmbedding : public Embedding {
 public:
  DenseEmbedding(const v1::LayerPlan& plan, Parameters& parameters)
      : table_(parameters.AddNormal(plan.name() + ".weight", Role::kMatrix,
                                    {plan.rows(), plan.columns()},
                                    kDenseDeviation)) {}

  at::Tensor Lookup(const at::Tensor& ids) const override {
    return table_.value.index_select(0, ids);
  }
  at::Tensor Table() const override { return table_.value; }

 private:
  const Parameter& table_;
};

}  // namespace

std::unique_ptr<Linear> MakeDenseLinear(const v1::LayerPlan& plan,
                                        Parameters& parameters) {
  return std::make_unique<DenseLinear>(plan, parameters);
}

std::unique_ptr<Embedding> MakeDenseEmbedding(const v1::LayerPlan& plan,
                                              Parameters& parameters) {
  return std::make_unique<DenseEmbedding>(plan, parameters);
}

}  // namespace rankfold
