#include "kernels/reference/adamw.h"

#include <ATen/TensorOperators.h>

#include <cmath>

#include "kernels/stored_numbers.h"
#include "kernels/two_part.h"

namespace rankfold {
namespace {

using at::Tensor;

// Both return the new moment, as the update uses it.
Tensor Blend(const Tensor& moment, const Tensor& ranges, const Tensor& sample,
             double beta) {
  if (ranges.defined()) {
    const Tensor exact = ReadFp8(moment, ranges).lerp_(sample, 1 - beta);
    WriteFp8(exact, moment, ranges);
    return exact;
  }
  const Tensor exact = Widened(moment).lerp(sample, 1 - beta);
  moment.copy_(exact);
  return exact;
}

Tensor BlendBf16Squares(const Tensor& high, const Tensor& low,
                        const Tensor& squares, double beta) {
  const Tensor added = squares * (1 - beta);
  if (!low.defined()) {
    const Tensor exact = added + (Widened(high) * beta).to(at::kBFloat16);
    high.copy_(exact);
    return exact;
  }
  const TwoPart sum = Grow(Mul({high, low}, Split(squares.new_full({}, beta))),
                           added.to(at::kBFloat16));
  high.copy_(sum.high);
  low.copy_(sum.low);
  return Widened(high);
}

}  // namespace

Tensor ReferenceAdamW(const AdamBuffers& buffers,
                      const AdamSettings& settings) {
  const StoredWeights weights{buffers.values, buffers.rest};
  const Tensor values = weights.Read();
  const Tensor rate = settings.controls[0];
  const Tensor step = settings.controls[1];
  Tensor gradient = Widened(buffers.gradients) * settings.controls[2] +
                    values * settings.controls[3];
  if (settings.pull.defined()) gradient += settings.pull;
  buffers.gradients.zero_();

  const auto ranges = [&](int64_t moment) {
    return buffers.ranges.defined() ? buffers.ranges.narrow(1, 2 * moment, 2)
                                    : Tensor();
  };
  const Tensor first =
      Blend(buffers.first_moments, ranges(0), gradient, settings.beta1);
  const Tensor second =
      buffers.second_moments.scalar_type() == at::kBFloat16
          ? BlendBf16Squares(buffers.second_moments, buffers.second_low,
                             gradient.square(), settings.beta2)
          : Blend(buffers.second_moments, ranges(1), gradient.square(),
                  settings.beta2);
  const auto unbiased = [&](const Tensor& moment, double beta) {
    return moment / -(step * std::log(beta)).expm1();
  };
  // As a factor of its own, the decay would be lost in BF16.
  return weights.Add(-rate * (unbiased(first, settings.beta1) /
                                  (unbiased(second, settings.beta2).sqrt() +
                                   settings.epsilon) +
                              values * settings.weight_decay));
}

}  // namespace rankfold
