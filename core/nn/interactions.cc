#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tril_indices.h>

#include <optional>
#include <utility>
#include <vector>

#include "core/nn/head_layers.h"
#include "core/nn/model.h"
#include "kernels/autocast.h"

namespace rankfold {
namespace {

using at::Tensor;

class InteractionModel : public Model {
 public:
  InteractionModel(const Builder& builder, const FeatureInteractions& body)
      : bf16_products_(builder.kernels.bf16_products()) {
    for (const Matrix& table : body.tables) {
      tables_.push_back(builder.MakeEmbedding(table));
    }
    for (const Matrix& layer : body.bottom) {
      bottom_.push_back(builder.MakeLinear(layer));
    }
    for (const Matrix& layer : body.top) {
      top_.push_back(builder.MakeLinear(layer));
    }
    head_.emplace(builder, /*words=*/nullptr);
    const int64_t vectors = std::ssize(tables_) + 1;
    const Tensor pairs =
        at::tril_indices(vectors, vectors, -1).to(builder.parameters.device());
    below_ = pairs[0] * vectors + pairs[1];
    above_ = pairs[1] * vectors + pairs[0];
  }

  LazyLogits Forward(const Batch& batch, bool training) const override {
    const Autocast products(below_.device(), bf16_products_);
    Tensor x = Interact(batch);
    for (const auto& layer : top_) x = layer->Apply(x).relu_();
    return head_->Apply(std::move(x), {});
  }

 private:
  // The leading vector; and it with the categories', as (rows, vectors, width).
  std::pair<Tensor, Tensor> Vectors(const Batch& batch) const {
    const Tensor ids = batch[field::kIds]
                           .view({batch[field::kOffsets].size(0) - 1, -1})
                           .t()
                           .contiguous();
    std::vector<Tensor> vectors(1);
    for (int64_t i = 0; i < ids.size(0); ++i) {
      vectors.push_back(tables_[i]->Lookup(ids[i]));
    }
    Tensor& lead = vectors[0];
    if (bottom_.empty()) {
      // Products alone could not tell what a single category does.
      lead = Widened(vectors[1]);
      for (size_t i = 2; i < vectors.size(); ++i) lead = lead + vectors[i];
    } else {
      lead = batch[field::kNumbers].view({ids.size(1), -1});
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

  bool bf16_products_;
  std::vector<std::unique_ptr<Embedding>> tables_;
  std::vector<std::unique_ptr<Linear>> bottom_, top_;
  std::optional<HeadLayers> head_;
  // Each pair's two places in the flattened matrix of products.
  Tensor below_, above_;
};

}  // namespace

std::unique_ptr<Model> MakeModel(const Builder& builder,
                                 const FeatureInteractions& body) {
  return std::make_unique<InteractionModel>(builder, body);
}

}  // namespace rankfold
