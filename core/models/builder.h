#ifndef RANKFOLD_CORE_MODELS_BUILDER_H_
#define RANKFOLD_CORE_MODELS_BUILDER_H_

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "core/layers/autograd.h"
#include "core/models/model.h"
#include "core/plan/layout.h"

namespace rankfold {

// What the parts of a model are made from.
struct Builder {
  const v1::Plan& plan;
  LayerFactory& factory;
  Parameters& parameters;
  const Kernels& kernels;

  const v1::ModelSpec& model() const { return plan.spec().model(); }

  const v1::LayerPlan& Layer(const std::string& name) const {
    const auto found =
        std::ranges::find(plan.layers(), name, &v1::LayerPlan::name);
    TORCH_CHECK(found != plan.layers().end(), "the plan lacks ", name);
    return *found;
  }
  std::unique_ptr<Linear> MakeLinear(const std::string& name) const {
    return factory.MakeLinear(Layer(name));
  }
  std::unique_ptr<Embedding> MakeEmbedding(const std::string& name) const {
    return factory.MakeEmbedding(Layer(name));
  }
  const Parameter& NormWeight(const std::string& name) const {
    return parameters.AddConstant(name + ".weight", model().width(), 1);
  }
};

// Hands out dropout sites in the order of use.
struct DropoutSites {
  at::Tensor keys;
  double probability;
  int64_t next = 0;

  Dropout Next() { return {keys, probability, next++}; }
  // Sets the next `count` aside, for a block that may run twice.
  DropoutSites Take(int64_t count) {
    return {keys, probability, std::exchange(next, next + count)};
  }
};

// block(x). With `recompute`, it must hold copies of what it uses.
template <typename Block>
at::Tensor RunBlock(bool recompute, const at::Tensor& x, const Block& block) {
  return recompute ? Recomputed(block, x) : block(x);
}

// (positions, width): the cosines, then the sines, of each position times
// frequencies that fall from 1 towards 1 / base.
at::Tensor Sinusoids(int64_t positions, int64_t width, double base);

// Hugging Face's BERT and RoBERTa, ForSequenceClassification or ForMaskedLM. A
// prompt classifies with the latter.
std::unique_ptr<Model> MakeEncoder(const Builder& builder);
// Hugging Face's LlamaForCausalLM.
std::unique_ptr<Model> MakeLlama(const Builder& builder);
// The recommender of arXiv 1906.00091.
std::unique_ptr<Model> MakeDlrm(const Builder& builder);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_MODELS_BUILDER_H_
