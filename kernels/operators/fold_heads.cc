#include <array>

#include "kernels/cpu/head_folding.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

class FoldHeadsOperator {
 public:
  FoldHeadsOperator(at::TensorList t, at::IntArrayRef integers,
                    at::ArrayRef<double> reals)
      : inputs_(t.slice(0, kInputs)),
        heads_(integers.at(0)),
        factors_(Views<const float>(inputs_)),
        scoring_{factors_.query.rows + 1, heads_ * factors_.key.rows},
        mixing_{heads_ * (factors_.value.rows + 1), factors_.output.columns} {
    TORCH_CHECK(heads_ > 0 && factors_.key.columns % heads_ == 0,
                "the heads must divide the width");
  }

  Tensors Run() const {
    Tensors out = {inputs_[0].new_empty(scoring_),
                   inputs_[0].new_empty(mixing_)};
    cpu::FoldHeads(factors_, heads_, View(out[0]), View(out[1]));
    return out;
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out;
    for (const Tensor& input : inputs_) out.push_back(EmptyLike(input));
    cpu::FoldHeadsBackward(
        factors_, heads_, View(rest.at(0), scoring_[0], scoring_[1]),
        View(rest.at(1), mixing_[0], mixing_[1]), Views<float>(out));
    return out;
  }

  static constexpr size_t kInputs = 6;

 private:
  template <typename T>
  static cpu::HeadFactors<T> Views(at::TensorList t) {
    const int64_t width = t[2].size(1);
    return {View(t[0], t[0].size(0), width),
            View(t[1], 1, width),
            View(t[2]),
            View(t[3], t[3].size(0), width),
            View(t[4], 1, width),
            View(t[5], width, t[5].size(1))};
  }

  at::TensorList inputs_;
  int64_t heads_;
  cpu::HeadFactors<const float> factors_;
  // The results' shapes.
  std::array<int64_t, 2> scoring_, mixing_;
};

const auto kFoldHeads = Register<FoldHeadsOperator>("fold_heads");

}  // namespace
}  // namespace rankfold::fused
