#include "kernels/operators/devices.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// `tensors` has the controls, the members of AdamBuffers in order, and the
// pull. One that is absent is empty.
Tensors AdamW(at::TensorList tensors, at::IntArrayRef integers,
              at::ArrayRef<double> reals) {
  const Tensor& controls = tensors.at(0);
  const Tensor& values = tensors.at(1);
  const Tensor& first = tensors.at(3);
  const Tensor& rest = tensors.at(5);
  const int64_t size = values.numel();
  const auto flat = [&](size_t index, at::ScalarType type, int64_t count) {
    const Tensor& tensor = tensors.at(index);
    TORCH_CHECK(tensor.is_contiguous() && tensor.scalar_type() == type &&
                    tensor.numel() == count,
                "AdamW expected ", count, " of ", type, " but got ",
                tensor.sizes(), " of ", tensor.scalar_type());
    return count == 0 ? nullptr : tensor.data_ptr();
  };
  const auto size_if = [&](bool present) { return present ? size : 0; };

  const bool narrow = values.scalar_type() == at::kBFloat16;
  const bool has_rest = narrow && rest.numel() > 0;
  const bool master = rest.scalar_type() == at::kFloat;
  const bool fp8 = first.scalar_type() == at::kByte;
  const bool bf16 = first.scalar_type() == at::kBFloat16;
  const bool has_low = bf16 && tensors.at(6).numel() > 0;
  const at::ScalarType weight = narrow ? at::kBFloat16 : at::kFloat;
  const at::ScalarType moment = fp8 || bf16 ? first.scalar_type() : at::kFloat;
  const Tensor descent =
      controls.new_zeros({narrow ? kDescentSums : 0}, at::kDouble);
  const AdamSpan span{
      .weight_format = !narrow     ? WeightFormat::kFp32
                       : !has_rest ? WeightFormat::kBf16
                       : master    ? WeightFormat::kMaster
                                   : WeightFormat::kTwoPart,
      .moment_format = fp8       ? MomentFormat::kFp8
                       : has_low ? MomentFormat::kTwoPart
                       : bf16    ? MomentFormat::kBf16
                                 : MomentFormat::kFp32,
      .values = flat(1, weight, size),
      .rest = flat(5, master ? at::kFloat : at::kBFloat16, size_if(has_rest)),
      .gradients = flat(2, weight, size),
      .first_moments = flat(3, moment, size),
      .second_moments = flat(4, moment, size),
      .second_low = static_cast<Bf16*>(flat(
          6, has_low ? moment : tensors[6].scalar_type(), size_if(has_low))),
      .ranges = static_cast<float*>(
          flat(7, at::kFloat, kFp8Ranges * Fp8Groups(size_if(fp8)))),
      .pull = static_cast<const float*>(
          flat(8, at::kFloat, size_if(tensors.at(8).numel() > 0))),
      .size = size,
      .descent = descent.data_ptr<double>()};
  PassesFor(values).AdamW(span, {View(controls, 1, 4).data, reals.at(0),
                                 reals.at(1), reals.at(2), reals.at(3)});
  return {descent};
}

const Registration kAdamW("adamw_", AdamW, nullptr);

}  // namespace
}  // namespace rankfold::fused
