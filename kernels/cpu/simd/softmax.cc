#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/softmax.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {

namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr int64_t kRowsAtOnce = 24;

// Calls visit(row, its largest score). The largest are found for several rows
// first, so that one row's reduction overlaps the next row's arithmetic.
template <typename Visit>
HWY_INLINE void ForEachRowOfScores(ConstMatrix scores, const Visit& visit) {
  for (int64_t first = 0; first < scores.rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, scores.rows - first);
    float largest[kRowsAtOnce];
    for (int64_t i = 0; i < count; ++i) {
      const float* row = scores.Row(first + i);
      Vector lanes = Splat(kLowest);
      ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
        lanes = hn::Max(lanes, piece.Within(piece.Load(row), kLowest));
      });
      largest[i] = hn::ReduceMax(kTag, lanes);
    }
    for (int64_t i = 0; i < count; ++i) visit(first + i, largest[i]);
  }
}

}  // namespace

void SoftmaxTile(Matrix scores, float scale, RowDropout dropout, Matrix mass) {
  ForEachRowOfScores(scores, [&](int64_t i, float largest) HWY_ATTR {
    float* row = scores.Row(i);
    const RowMask mask(dropout, i);
    const Vector shift = Splat(largest);
    Vector all = hn::Zero(kTag);
    Vector kept = hn::Zero(kTag);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      const Vector power =
          piece.Within(Exp((piece.Load(row) - shift) * Splat(scale)));
      const Vector weight = mask.Apply(power, piece.at);
      piece.Store(weight, row);
      all += power;
      kept += weight;
    });
    const float sum = scores.columns == 0 ? 1 : hn::ReduceSum(kTag, all);
    const float factor = dropout.scale / sum;
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      piece.Store(piece.Load(row) * Splat(factor), row);
    });
    if (mass.rows > 0) *mass.Row(i) = factor * hn::ReduceSum(kTag, kept);
  });
}

// With p the softmax, w the weights after dropout and g their gradient, the
// scores' gradient is w * g - p * sum(w * g). A saved log-sum would be too
// coarse at large scores, so p is normalised afresh.
void SoftmaxBackwardTile(Matrix scores, float scale, RowDropout dropout,
                         Matrix mass, ConstMatrix mass_gradient,
                         Matrix gradient) {
  thread_local Buffer buffer;
  float* powers = buffer.Aligned(1, scores.columns).data;
  ForEachRowOfScores(scores, [&](int64_t i, float largest) HWY_ATTR {
    float* row = scores.Row(i);
    float* row_gradient = gradient.Row(i);
    const RowMask mask(dropout, i);
    const Vector shift = Splat(largest);
    const Vector shared = Splat(mass.rows > 0 ? *mass_gradient.Row(i) : 0);
    Vector all = hn::Zero(kTag);
    Vector kept = hn::Zero(kTag);
    Vector total = hn::Zero(kTag);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      const Vector power =
          piece.Within(Exp((piece.Load(row) - shift) * Splat(scale)));
      const Vector weight = mask.Apply(power * Splat(dropout.scale), piece.at);
      const Vector product = weight * (piece.Load(row_gradient) + shared);
      piece.Store(power, powers);
      piece.Store(weight, row);
      piece.Store(product, row_gradient);
      all += power;
      kept += weight;
      total += product;
    });
    const float share = scores.columns == 0 ? 1 : 1 / hn::ReduceSum(kTag, all);
    total = hn::SumOfLanes(kTag, total) * Splat(share);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      piece.Store(piece.Load(row) * Splat(share), row);
      piece.Store(
          Splat(scale * share) * hn::NegMulAdd(piece.Load(powers), total,
                                               piece.Load(row_gradient)),
          row_gradient);
    });
    if (mass.rows > 0) *mass.Row(i) = share * hn::ReduceSum(kTag, kept);
  });
}

float SoftmaxLossRow(Matrix logits, int64_t label, float share) {
  // Keeps denormal numbers, which are slow, out of the products that follow.
  const Vector floor = Splat(-50);
  float* row = logits.data;
  Vector largest = Splat(kLowest);
  ForEachPiece(logits.columns, [&](auto piece) HWY_ATTR {
    largest = hn::Max(largest, piece.Within(piece.Load(row), kLowest));
  });
  const float shift = hn::ReduceMax(kTag, largest);
  const float picked = row[label] - shift;
  Vector all = hn::Zero(kTag);
  ForEachPiece(logits.columns, [&](auto piece) HWY_ATTR {
    const Vector x = piece.Load(row) - Splat(shift);
    const Vector power =
        piece.Within(Exp(hn::IfThenElse(hn::Lt(x, floor), floor, x)));
    piece.Store(power, row);
    all += power;
  });
  const float sum = hn::ReduceSum(kTag, all);
  ForEachPiece(logits.columns, [&](auto piece) HWY_ATTR {
    piece.Store(piece.Load(row) * Splat(share / sum), row);
  });
  row[label] -= share;
  return share * (std::log(sum) - picked);
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(SoftmaxTile);
HWY_EXPORT(SoftmaxBackwardTile);
HWY_EXPORT(SoftmaxLossRow);

float SoftmaxLoss(Matrix row, int64_t label, float share) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxLossRow)(row, label, share);
}

void Softmax(Matrix scores, float scale, RowDropout dropout, Matrix mass) {
  HWY_DYNAMIC_DISPATCH(SoftmaxTile)(scores, scale, dropout, mass);
}

void SoftmaxBackward(Matrix scores, float scale, RowDropout dropout,
                     Matrix mass, ConstMatrix mass_gradient, Matrix gradient) {
  HWY_DYNAMIC_DISPATCH(SoftmaxBackwardTile)(scores, scale, dropout, mass,
                                            mass_gradient, gradient);
}

}  // namespace rankfold::fused::cpu
#endif
