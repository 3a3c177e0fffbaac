#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tril_indices.h>

#include "core/models/builder.h"

namespace rankfold {
namespace {

using at::Tensor;

class Dlrm : public Model {
 public:
  Dlrm(const Builder& builder, const DlrmNames& names) {
    for (const auto& name : names.tables) {
      tables_.push_back(builder.MakeEmbedding(name));
    }
    for (const auto& name : names.bottom) {
      bottom_.push_back(builder.MakeLinear(name));
    }
    for (const auto& name : names.top) top_.push_back(builder.MakeLinear(name));
    const int64_t vectors = std::ssize(tables_) + 1;
    const Tensor pairs =
        at::tril_indices(vectors, vectors, -1).to(builder.parameters.device());
    below_ = pairs[0] * vectors + pairs[1];
    above_ = pairs[1] * vectors + pairs[0];
  }

  Logits Forward(const Batch& batch, bool training) const override {
    Tensor x = Interact(batch);
    for (size_t i = 0; i + 1 < top_.size(); ++i) x = top_[i]->Apply(x).relu_();
    // One logit is two, of which the first is always 0.
    const Logits one = top_.back()->Unformed(x);
    const auto after_zero = [](const Tensor& row) {
      return at::cat({row.new_zeros(row.sizes()), row});
    };
    return {one.features, after_zero(one.weight), after_zero(one.bias)};
  }

 private:
  // The leading vector; and it with the categories', as (rows, vectors, width).
  std::pair<Tensor, Tensor> Vectors(const Batch& batch) const {
    const Tensor ids =
        batch.ids.view({batch.labels.size(0), -1}).t().contiguous();
    std::vector<Tensor> vectors(1);
    for (int64_t i = 0; i < ids.size(0); ++i) {
      vectors.push_back(tables_[i]->Lookup(ids[i]));
    }
    Tensor& lead = vectors[0];
    if (bottom_.empty()) {
      // Products alone could not tell what a single category does.
      lead = vectors[1];
      for (size_t i = 2; i < vectors.size(); ++i) lead = lead + vectors[i];
    } else {
      lead = batch.numbers.view({ids.size(1), -1});
      for (const auto& layer : bottom_) lead = layer->Apply(lead).relu_();
    }
    return {lead, at::stack(vectors, 1)};
  }

  Tensor Interact(const Batch& batch) const {
    const auto [lead, vectors] = Vectors(batch);
    // The vectors are the largest tensor. With one side constant, the backward
    // pass makes one gradient for them and not two, and each product's mirror
    // image carries the other side's share.
    const Tensor products = vectors.bmm(vectors.detach().mT()).flatten(1);
    const Tensor mirror = products.index_select(1, above_);
    return at::cat(
        {lead, products.index_select(1, below_) + (mirror - mirror.detach())},
        1);
  }

  std::vector<std::unique_ptr<Embedding>> tables_;
  std::vector<std::unique_ptr<Linear>> bottom_, top_;
  // Each pair's two places in the flattened matrix of products.
  Tensor below_, above_;
};

}  // namespace

std::unique_ptr<Model> MakeDlrm(const Builder& builder) {
  return std::make_unique<Dlrm>(builder, DlrmNames(builder.plan));
}

}  // namespace rankfold
