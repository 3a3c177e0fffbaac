#ifndef RANKFOLD_KERNELS_ADAM_ARGUMENTS_H_
#define RANKFOLD_KERNELS_ADAM_ARGUMENTS_H_

#include <cstdint>
#include <type_traits>

#include "kernels/number_formats.h"

// What the AdamW pass works on. See AdamBuffers and AdamSettings.
namespace rankfold::fused {

// The bits of a BF16 number.
using Bf16 = uint16_t;

// Gradients are FP32 for the first, and BF16 for the others.
enum class WeightFormat : uint8_t { kFp32, kBf16, kTwoPart, kMaster };
// With kTwoPart, only the second moment has a low part.
enum class MomentFormat : uint8_t { kFp32, kBf16, kTwoPart, kFp8 };

struct AdamSpan {
  WeightFormat weight_format;
  MomentFormat moment_format;
  // Those that the formats do not use are null.
  void *values, *rest, *gradients, *first_moments, *second_moments;
  Bf16* second_low;
  float* ranges;
  // May be null.
  const float* pull;
  int64_t size;
  // Unless the weights are FP32, the pass adds the DescentSums to these.
  double* descent;
};

struct AdamRule {
  const float* controls;
  double beta1, beta2, epsilon, weight_decay;
};

// Calls `visit` with the span's two formats as constants.
template <typename Visit>
void WithFormats(const AdamSpan& span, const Visit& visit) {
  const auto with = []<typename Format>(Format format, const auto& next) {
    if (format == Format{0}) next(std::integral_constant<Format, Format{0}>());
    if (format == Format{1}) next(std::integral_constant<Format, Format{1}>());
    if (format == Format{2}) next(std::integral_constant<Format, Format{2}>());
    if (format == Format{3}) next(std::integral_constant<Format, Format{3}>());
  };
  with(span.weight_format, [&](auto weights) {
    with(span.moment_format, [&](auto moments) { visit(weights, moments); });
  });
}

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_ADAM_ARGUMENTS_H_
