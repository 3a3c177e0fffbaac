#include "core/nn/key_value_cache.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/repeat_interleave.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>

#include "kernels/stored_numbers.h"

namespace rankfold {

using at::Tensor;

void KeyValueCache::Begin(const Batch& batch) {
  next_ = 0;
  rows_ = at::repeat_interleave(batch[field::kOffsets].diff());
  positions_ = batch[field::kPositions];
  if (layers_.empty()) return;
  visible_ = at::arange(positions_.max().item<int64_t>() + 1,
                        positions_.options()) <= positions_.view({-1, 1, 1, 1});
}

Tensor KeyValueCache::Attend(const Kernels& kernels, const Tensor& queries,
                             const Tensor& keys, const Tensor& values,
                             const AttentionLayout& layout,
                             const Dropout& dropout) {
  const int64_t rows = layout.offsets.size(0) - 1;
  const bool prompts = next_ == layers_.size();
  if (prompts) {
    const auto zeros = [&] {
      return keys.new_zeros({rows, length_, keys.size(1)},
                            keys.options().dtype(at::kFloat));
    };
    layers_.push_back({zeros(), zeros()});
  }
  Layer& layer = layers_[next_++];
  layer.keys.index_put_({rows_, positions_}, Widened(keys));
  layer.values.index_put_({rows_, positions_}, Widened(values));
  if (prompts) return kernels.Attention(queries, keys, values, layout, dropout);
  const int64_t width = queries.size(1) / layout.heads;
  const auto by_head = [&](const Tensor& all) {
    return all.narrow(1, 0, visible_.size(3))
        .unflatten(2, {-1, width})
        .transpose(1, 2);
  };
  // The heads that share keys are like so many queries of one head.
  return at::scaled_dot_product_attention(
             Widened(queries).reshape({rows, keys.size(1) / width, -1, width}),
             by_head(layer.keys), by_head(layer.values), visible_)
      .reshape({rows, -1});
}

void KeyValueCache::Keep(const std::vector<int64_t>& rows) {
  const Tensor index = at::tensor(rows).to(rows_.device());
  for (auto& [keys, values] : layers_) {
    keys = keys.index_select(0, index);
    values = values.index_select(0, index);
  }
}

}  // namespace rankfold
