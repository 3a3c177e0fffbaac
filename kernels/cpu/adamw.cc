#include <cmath>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

void CpuPasses::AdamW(const AdamSpan& span, const AdamRule& rule) const {
  const double rate = rule.controls[0];
  const double step = rule.controls[1];
  const AdamCoefficients coefficients{
      .gradient_scale = rule.controls[2],
      .l2 = rule.controls[3],
      .first_blend = static_cast<float>(1 - rule.beta1),
      .second_blend = static_cast<float>(1 - rule.beta2),
      .step_size = static_cast<float>(rate / (1 - std::pow(rule.beta1, step))),
      .second_correction =
          static_cast<float>(1 / (1 - std::pow(rule.beta2, step))),
      .epsilon = static_cast<float>(rule.epsilon),
      .decay = static_cast<float>(1 - rate * rule.weight_decay)};
  InParallel(span.size, 8192, [&](int, Range range) {
    const int64_t at = range.begin;
    AdamUpdate({span.values + at, span.gradients + at, span.first_moments + at,
                span.second_moments + at,
                span.pull == nullptr ? nullptr : span.pull + at, range.size},
               coefficients);
  });
}

}  // namespace rankfold::fused::cpu
