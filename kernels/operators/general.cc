// Operators for blocks whose layers are not all low-rank.

#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

class DropOperator {
 public:
  DropOperator(at::TensorList t, at::IntArrayRef integers,
               at::ArrayRef<double> reals)
      : x_(t.at(0)),
        dropout_(DropoutOf(t.at(1), x_.size(0), reals.at(0), integers.at(0))) {}

  Tensors Run() const { return {Dropped(x_)}; }
  Tensors RunBackward(at::TensorList rest) const {
    return {Dropped(rest.at(0))};
  }

  static constexpr size_t kInputs = 2;

 private:
  Tensor Dropped(const Tensor& tensor) const {
    Tensor output = EmptyLike(x_);
    const Matrix to = View(output);
    const Matrix from = View(tensor, x_.size(0), to.columns);
    PassesFor(x_).DropTokens(from, dropout_, to);
    return output;
  }

  const Tensor& x_;
  TokenDropout dropout_;
};

class DropAddNormOperator {
 public:
  DropAddNormOperator(at::TensorList t, at::IntArrayRef integers,
                      at::ArrayRef<double> reals)
      : y_(t.at(0)),
        layer_{.input = View(y_),
               .residual = View(t.at(1), y_.size(0), y_.size(1)),
               .norm = NormOf(t.at(2), t.at(3), y_.size(1), reals.at(0)),
               .dropout = DropoutOf(t.at(4), y_.size(0), reals.at(1),
                                    integers.at(0))} {}

  Tensors Run() const {
    const Tensor output = EmptyLike(y_);
    PassesFor(y_).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    const Tensor y = EmptyLike(y_);
    const Tensor residual = EmptyLike(y_);
    const Tensor norm = y_.new_empty({2, y_.size(1)});
    PassesFor(y_).Backward(
        layer_, View(rest.at(0), y_.size(0), y_.size(1)),
        {.input = View(y), .residual = View(residual), .norm = View(norm)});
    return {y, residual, norm[0], norm[1]};
  }

  static constexpr size_t kInputs = 5;

 private:
  const Tensor& y_;
  ResidualNorm layer_;
};

class AttentionOperator {
 public:
  AttentionOperator(at::TensorList t, at::IntArrayRef integers,
                    at::ArrayRef<double> reals)
      : queries_(t.at(0)), keys_(t.at(1)) {
    const int64_t tokens = keys_.size(0);
    const int64_t width = keys_.size(1);
    const RowLayout layout = LayoutOf(t.at(3), tokens, integers.at(1) != 0);
    const int64_t queries = layout.first_only ? layout.rows() : tokens;
    layer_ = {View(queries_, queries, queries_.size(1)),
              View(keys_),
              View(t.at(2), tokens, width),
              integers.at(0),
              layout,
              DropoutOf(t.at(4), queries, reals.at(0), integers.at(2)),
              integers.at(3) != 0};
    TORCH_CHECK(
        width > 0 && layer_.heads > 0 && layer_.head_width() > 0 &&
            width % layer_.head_width() == 0 &&
            layer_.head_width() * layer_.heads == layer_.group() * width &&
            queries_.size(1) % width == 0,
        "the heads of the queries must divide among those of the keys");
    TORCH_CHECK(!(layer_.causal && layout.first_only),
                "causal attention needs every query");
  }

  Tensors Run() const {
    const Tensor output = ZerosLike(queries_);
    PassesFor(keys_).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out = {ZerosLike(queries_), ZerosLike(keys_), ZerosLike(keys_)};
    PassesFor(keys_).Backward(
        layer_, View(rest.at(0), queries_.size(0), queries_.size(1)),
        {View(out[0]), View(out[1]), View(out[2])});
    return out;
  }

  static constexpr size_t kInputs = 5;

 private:
  const Tensor &queries_, &keys_;
  Attention layer_{};
};

const auto kDrop = Register<DropOperator>("drop");
const auto kDropAddNorm = Register<DropAddNormOperator>("drop_add_norm");
const auto kAttention = Register<AttentionOperator>("attention");

}  // namespace
}  // namespace rankfold::fused
