#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// Whole FP8 groups, and short enough to sum in FP32.
constexpr int64_t kTile = 32 * kFp8Group;

}  // namespace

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
      .decay = static_cast<float>(rate * rule.weight_decay)};
  std::vector<DescentTotals> parts(Threads());
  InParallel((span.size + kTile - 1) / kTile, 2, [&](int part, Range tiles) {
    const int64_t begin = tiles.begin * kTile;
    DescentTotals totals{};
    ForEachTile(
        {begin, std::min(tiles.size * kTile, span.size - begin)}, kTile,
        [&](Range tile) { AdamUpdate(span, tile, coefficients, totals); });
    parts[part] = totals;
  });
  if (span.weight_format == WeightFormat::kFp32) return;
  for (const DescentTotals& totals : parts) {
    for (int i = 0; i < kDescentSums; ++i) span.descent[i] += totals[i];
  }
}

}  // namespace rankfold::fused::cpu
