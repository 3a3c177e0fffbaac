// Operators for the blocks of LLaMA.

#include "kernels/operators/devices.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

class RmsNormOperator {
 public:
  RmsNormOperator(at::TensorList t, at::IntArrayRef integers,
                  at::ArrayRef<double> reals)
      : x_(t.at(0)),
        layer_{View(x_),
               {View(t.at(1), 1, x_.size(1)).data, nullptr,
                static_cast<float>(reals.at(0))}} {}

  Tensors Run() const {
    const Tensor output = EmptyLike(x_);
    PassesFor(x_).Forward(layer_, View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    const Tensor x = EmptyLike(x_);
    const Tensor norm = x_.new_empty({2, x_.size(1)});
    PassesFor(x_).Backward(layer_, View(rest.at(0), x_.size(0), x_.size(1)),
                           View(x), View(norm));
    return {x, norm[0]};
  }

  static constexpr size_t kInputs = 2;

 private:
  const Tensor& x_;
  RmsNorm layer_;
};

// The backward pass needs only the angles, so the input is not kept for it.
Tensors Rotated(const Tensor& x, const Tensor& cos_sin, float direction) {
  const int64_t width = cos_sin.size(1);
  TORCH_CHECK(width > 0 && width % 2 == 0 && x.size(1) % width == 0,
              "rotation needs whole heads of an even width");
  Tensor output = EmptyLike(x);
  PassesFor(x).Forward(
      Rotation{View(x), View(cos_sin, x.size(0), width), direction},
      View(output));
  return {output};
}

Tensors Rotate(at::TensorList t, at::IntArrayRef, at::ArrayRef<double>) {
  return Rotated(t.at(0), t.at(1), 1);
}

Tensors RotateBackward(at::TensorList t, at::IntArrayRef,
                       at::ArrayRef<double>) {
  return Rotated(t.at(1), t.at(0), -1);
}

class GatedOperator {
 public:
  GatedOperator(at::TensorList t, at::IntArrayRef integers,
                at::ArrayRef<double> reals)
      : inputs_(t.slice(0, kInputs)) {}

  Tensors Run() const {
    const Tensor output =
        inputs_[0].new_empty({inputs_[0].size(0), inputs_[3].size(1)});
    PassesFor(output).Forward(Views<const float>(inputs_), View(output));
    return {output};
  }

  Tensors RunBackward(at::TensorList rest) const {
    Tensors out;
    for (const Tensor& input : inputs_) out.push_back(EmptyLike(input));
    PassesFor(out[0]).Backward(
        Views<const float>(inputs_),
        View(rest.at(0), inputs_[0].size(0), inputs_[3].size(1)),
        Views<float>(out));
    return out;
  }

  static constexpr size_t kInputs = 4;

 private:
  template <typename T>
  static Gated<T> Views(at::TensorList t) {
    return GatedViews<T>(t[0], t.slice(1));
  }

  at::TensorList inputs_;
};

const auto kRmsNorm = Register<RmsNormOperator>("rms_norm");
const Registration kRotate("rotate", Rotate, RotateBackward);
const auto kGated = Register<GatedOperator>("gated_feed_forward");

}  // namespace
}  // namespace rankfold::fused
