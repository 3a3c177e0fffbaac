#include "core/nn/head_layers.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/tensor.h>

#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

Tensor Activate(Head::Activation activation, const Tensor& x) {
  if (activation == Head::Activation::kTanh) return x.tanh();
  return activation == Head::Activation::kRelu ? x.relu() : at::gelu(x);
}

Tensor AfterZero(const Tensor& row) {
  return at::cat({row.new_zeros(row.sizes()), row});
}

}  // namespace

HeadLayers::HeadLayers(const Builder& builder, const Embedding* words)
    : head_(builder.graph.head), kernels_(builder.kernels), words_(words) {
  if (head_.dense) dense_ = builder.MakeLinear(*head_.dense);
  if (head_.norm) norm_.emplace(builder, *head_.norm);
  if (head_.output) output_ = builder.MakeLinear(*head_.output);
  if (head_.tied_bias) {
    tied_bias_ = &builder.parameters.AddConstant(
        *head_.tied_bias, builder.graph.transformer()->words.rows, 0);
  }
  if (!head_.scored_tokens.empty()) {
    scored_tokens_ =
        at::tensor(head_.scored_tokens).to(builder.parameters.device());
  }
}

LazyLogits HeadLayers::Apply(Tensor x, DropoutSites sites) const {
  if (head_.dropout_before_dense) x = kernels_.Drop(x, sites.Next());
  if (dense_ != nullptr) x = Activate(head_.activation, dense_->Apply(x));
  if (norm_) x = norm_->Apply(kernels_, x, sites.seeds);
  if (head_.dropout_before_output) x = kernels_.Drop(x, sites.Next());
  LazyLogits logits = output_ == nullptr ? Tied(x) : output_->AsLogits(x);
  logits.features = Widened(logits.features);
  if (head_.binary) {
    logits.weight = AfterZero(logits.weight);
    logits.bias = AfterZero(logits.bias);
  }
  if (head_.IsScaled()) {
    logits.weight = logits.weight * head_.output_scale;
    logits.bias = logits.bias * head_.output_scale + head_.output_shift;
  }
  return logits;
}

LazyLogits HeadLayers::Tied(const Tensor& x) const {
  if (!scored_tokens_.defined()) {
    return {x, words_->Table(), ValueOf(tied_bias_)};
  }
  return {x, words_->Lookup(scored_tokens_),
          tied_bias_ == nullptr
              ? Tensor()
              : ValueOf(tied_bias_).index_select(0, scored_tokens_)};
}

}  // namespace rankfold
