#include "kernels/operators/adamw.h"

#include "kernels/operators/devices.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// `t` has the controls, the members of AdamBuffers in order, and the pull.
Tensors AdamW(at::TensorList t, at::IntArrayRef integers,
              at::ArrayRef<double> reals) {
  const AdamArguments arguments(
      {t.at(1), t.at(2), t.at(3), t.at(4), t.at(5), t.at(6), t.at(7)},
      {t[0], t.at(8), reals.at(0), reals.at(1), reals.at(2), reals.at(3)});
  PassesFor(t[1]).AdamW(arguments.span, arguments.rule);
  return {arguments.descent.defined() ? arguments.descent
                                      : t[0].new_empty({0})};
}

const Registration kAdamW("adamw_", AdamW, nullptr);

}  // namespace

AdamArguments::AdamArguments(const AdamBuffers& buffers,
                             const AdamSettings& settings) {
  const int64_t size = buffers.values.numel();
  const auto has = [](const Tensor& tensor) {
    return tensor.defined() && tensor.numel() > 0;
  };
  const auto flat = [&](const Tensor& tensor, at::ScalarType type,
                        int64_t count) -> void* {
    if (count == 0 && !has(tensor)) return nullptr;
    TORCH_CHECK(has(tensor) && tensor.is_contiguous() &&
                    tensor.scalar_type() == type && tensor.numel() == count,
                "AdamW expected ", count, " of ", type, " but got ",
                tensor.sizes(), " of ", tensor.scalar_type());
    return tensor.data_ptr();
  };
  const auto size_if = [&](bool present) { return present ? size : 0; };

  const Tensor& first = buffers.first_moments;
  const bool narrow = buffers.values.scalar_type() == at::kBFloat16;
  const bool has_rest = narrow && has(buffers.rest);
  const bool master = has_rest && buffers.rest.scalar_type() == at::kFloat;
  const bool fp8 = first.scalar_type() == at::kByte;
  const bool bf16 = first.scalar_type() == at::kBFloat16;
  const bool has_low = bf16 && has(buffers.second_low);
  const at::ScalarType weight = narrow ? at::kBFloat16 : at::kFloat;
  const at::ScalarType moment = fp8 || bf16 ? first.scalar_type() : at::kFloat;
  if (narrow) {
    descent = settings.controls.new_zeros({kDescentSums}, at::kDouble);
  }
  span = {
      .weight_format = !narrow     ? WeightFormat::kFp32
                       : !has_rest ? WeightFormat::kBf16
                       : master    ? WeightFormat::kMaster
                                   : WeightFormat::kTwoPart,
      .moment_format = fp8       ? MomentFormat::kFp8
                       : has_low ? MomentFormat::kTwoPart
                       : bf16    ? MomentFormat::kBf16
                                 : MomentFormat::kFp32,
      .values = flat(buffers.values, weight, size),
      .rest = flat(buffers.rest, master ? at::kFloat : at::kBFloat16,
                   size_if(has_rest)),
      .gradients = flat(buffers.gradients, weight, size),
      .first_moments = flat(first, moment, size),
      .second_moments = flat(buffers.second_moments, moment, size),
      .second_low = static_cast<Bf16*>(
          flat(buffers.second_low, moment, size_if(has_low))),
      .ranges = static_cast<float*>(flat(buffers.ranges, at::kFloat,
                                         kFp8Ranges * Fp8Groups(size_if(fp8)))),
      .pull = static_cast<const float*>(
          flat(settings.pull, at::kFloat, size_if(has(settings.pull)))),
      .size = size,
      .descent = narrow ? descent.data_ptr<double>() : nullptr};
  rule = {View(settings.controls, 1, 4).data, settings.beta1, settings.beta2,
          settings.epsilon, settings.weight_decay};
}

}  // namespace rankfold::fused
