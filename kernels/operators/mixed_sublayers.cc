// The middles of the sublayers, for those with a dense layer. The caller
// applies the outer factors that there are.

#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

class FeedForwardOperator {
 public:
  FeedForwardOperator(at::TensorList t, at::IntArrayRef integers,
                      at::ArrayRef<double> reals)
      : inputs_(t.slice(0, kInputs)),
        layer_{View(t[0]), View(t[1], t[0].size(1), t[3].size(0)),
               View(t[2], 1, t[3].size(0)).data, View(t[3])} {}

  Tensors Run() const {
    const Tensor output =
        inputs_[0].new_empty({layer_.input.rows, layer_.down.columns});
    PassesFor(output).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out;
    for (const Tensor& input : inputs_) out.push_back(EmptyLike(input));
    PassesFor(out[0]).Backward(
        layer_, View(rest.at(0), layer_.input.rows, layer_.down.columns),
        {View(out[0]), View(out[1]), View(out[2]), View(out[3])});
    return out;
  }

  static constexpr size_t kInputs = 4;

 private:
  at::TensorList inputs_;
  FeedForward layer_;
};

class RankAttentionOperator {
 public:
  RankAttentionOperator(at::TensorList t, at::IntArrayRef integers,
                        at::ArrayRef<double> reals)
      : inputs_(t.slice(0, kDifferentiable)) {
    const int64_t tokens = t[1].size(0);
    const int64_t heads = integers.at(0);
    const RowLayout layout = LayoutOf(t.at(5), tokens, integers.at(1) != 0);
    const int64_t queries = layout.first_only ? layout.rows() : tokens;
    layer_ = {View(t[0], queries, t[0].size(1)),
              View(t[1]),
              View(t[2], tokens, t[2].size(1)),
              View(t[3], t[0].size(1) + 1, heads * t[1].size(1)),
              View(t[4], heads * (t[2].size(1) + 1), t[4].size(1)),
              heads,
              layout,
              DropoutOf(t.at(6), queries, reals.at(0), integers.at(2))};
  }

  Tensors Run() const {
    const int64_t queries = layer_.queries.rows;
    const Tensor output =
        inputs_[0].new_zeros({queries, layer_.mixing.columns});
    PassesFor(output).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    const int64_t queries = layer_.queries.rows;
    Tensors out;
    for (const Tensor& input : inputs_) out.push_back(ZerosLike(input));
    PassesFor(out[0]).Backward(
        layer_, View(rest.at(0), queries, layer_.mixing.columns),
        {View(out[0]), View(out[1]), View(out[2]), View(out[3]), View(out[4])});
    return out;
  }

  static constexpr size_t kInputs = 7;

 private:
  // The queries, keys, values, scoring and mixing.
  static constexpr size_t kDifferentiable = 5;

  at::TensorList inputs_;
  RankAttention layer_{};
};

const auto kFeedForward = Register<FeedForwardOperator>("feed_forward");
const auto kRankAttention = Register<RankAttentionOperator>("rank_attention");

}  // namespace
}  // namespace rankfold::fused
