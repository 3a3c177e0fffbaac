#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

class TtmLookupOperator {
 public:
  TtmLookupOperator(at::TensorList t, at::IntArrayRef integers,
                    at::ArrayRef<double> reals)
      : left_(t.at(0)),
        right_(t.at(1)),
        layer_{
            View(left_),
            View(right_, right_.size(0), left_.size(2) * right_.size(2)),
            left_.size(1),
            left_.size(2),
            right_.size(2),
            Indices(t.at(2), t[2].numel(),
                    std::min(integers.at(0), left_.size(0) * right_.size(0)))} {
  }

  Tensors Run() const {
    const Tensor output = left_.new_empty({std::ssize(layer_.ids), Width()});
    PassesFor(left_).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out = {EmptyLike(left_), EmptyLike(right_)};
    PassesFor(left_).Backward(layer_,
                              View(rest.at(0), std::ssize(layer_.ids), Width()),
                              View(out[0]), View(out[1]));
    return out;
  }

  static constexpr size_t kInputs = 3;

 private:
  int64_t Width() const { return layer_.left_modes * layer_.right_modes; }

  const Tensor &left_, &right_;
  TtmLookup layer_;
};

class EmbeddingNormOperator {
 public:
  EmbeddingNormOperator(at::TensorList t, at::IntArrayRef integers,
                        at::ArrayRef<double> reals)
      : words_(t.at(0)), positions_(t.at(1)), types_(t.at(2)) {
    const int64_t tokens = words_.size(0);
    const int64_t width = words_.size(1);
    layer_ = {View(words_),
              View(positions_, positions_.size(0), width),
              View(types_, types_.size(0), width),
              Indices(t.at(5), tokens, positions_.size(0)).data(),
              Indices(t.at(6), tokens, types_.size(0)).data(),
              NormOf(t.at(3), t.at(4), width, reals.at(0)),
              DropoutOf(t.at(7), tokens, reals.at(1), integers.at(0))};
  }

  Tensors Run() const {
    const Tensor output = EmptyLike(words_);
    PassesFor(words_).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    const Tensor words = EmptyLike(words_);
    const Tensor positions = EmptyLike(positions_);
    const Tensor types = EmptyLike(types_);
    const Tensor norm = words.new_empty({2, words.size(1)});
    PassesFor(words_).Backward(
        layer_, View(rest.at(0), words.size(0), words.size(1)),
        {View(words), View(positions), View(types), View(norm)});
    return {words, positions, types, norm[0], norm[1]};
  }

  static constexpr size_t kInputs = 8;

 private:
  const Tensor &words_, &positions_, &types_;
  EmbeddingNorm layer_{};
};

const auto kTtmLookup = Register<TtmLookupOperator>("ttm_lookup");
const auto kEmbeddingNorm = Register<EmbeddingNormOperator>("embedding_norm");

}  // namespace
}  // namespace rankfold::fused
