#include "core/tasks/click_prediction/roc_curve.h"

#include <bit>
#include <utility>

namespace rankfold {

void RocCurve::Add(float score, bool positive) {
  constexpr size_t kMostScores = 65536;
  // Adding 0 makes the two zeros one.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  counts_[ordered >> dropped_][positive ? 1 : 0] += 1;
  for (; counts_.size() > kMostScores; ++dropped_) {
    for (const auto& [key, count] : std::exchange(counts_, {})) {
      for (const int label : {0, 1}) counts_[key >> 1][label] += count[label];
    }
  }
}

std::optional<double> RocCurve::Area() const {
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (const auto& [key, count] : counts_) {
    ordered_pairs += count[1] * (negatives + count[0] / 2);
    negatives += count[0];
    positives += count[1];
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return ordered_pairs / (negatives * positives);
}

}  // namespace rankfold
