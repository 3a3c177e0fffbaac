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

// The descent's sums would add a third to the time. So a long span's are
// estimated from some of its tiles; a prime stride shares no period with them.
constexpr int64_t kMostTalliedInFull = 1 << 18;
constexpr int64_t kSampleStride = 7;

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
  const int64_t period =
      kTile * (span.size > kMostTalliedInFull ? kSampleStride : 1);
  AdamSpan untallied = span;
  untallied.descent = nullptr;
  std::vector<DescentTotals> parts(Threads());
  InParallel((span.size + kTile - 1) / kTile, 2, [&](int part, Range tiles) {
    const int64_t begin = tiles.begin * kTile;
    DescentTotals totals{};
    ForEachTile({begin, std::min(tiles.size * kTile, span.size - begin)}, kTile,
                [&](Range tile) {
                  AdamUpdate(tile.begin % period == 0 ? span : untallied, tile,
                             coefficients, totals);
                });
    parts[part] = totals;
  });
  if (span.weight_format == WeightFormat::kFp32 || span.size == 0) return;
  const int64_t tallied =
      span.size / period * kTile + std::min(span.size % period, kTile);
  const double weight =
      static_cast<double>(span.size) / static_cast<double>(tallied);
  for (const DescentTotals& totals : parts) {
    for (int i = 0; i < kDescentSums; ++i) {
      span.descent[i] += weight * totals[i];
    }
  }
}

}  // namespace rankfold::fused::cpu
