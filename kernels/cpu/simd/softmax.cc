#include <cmath>
#include <limits>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/softmax.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {

// Each stage runs over all rows before the next, so that one row's reduction
// overlaps the next row's arithmetic.
void SoftmaxTile(Matrix scores, float scale, RowDropout dropout,
                 float* log_sums, Matrix mass) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  for (int64_t i = 0; i < scores.rows; ++i) {
    Vector largest = Splat(kLowest);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      largest =
          hn::Max(largest, piece.Within(piece.Load(scores.Row(i)), kLowest));
    });
    log_sums[i] = scale * hn::ReduceMax(kTag, largest);
  }
  for (int64_t i = 0; i < scores.rows; ++i) {
    float* row = scores.Row(i);
    const RowMask mask(dropout, i);
    const Vector shift = Splat(log_sums[i]);
    Vector all = hn::Zero(kTag);
    Vector kept = hn::Zero(kTag);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      const Vector power =
          piece.Within(Exp(hn::MulSub(piece.Load(row), Splat(scale), shift)));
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
    log_sums[i] += std::log(sum);
  }
}

// With p the softmax, w the weights after dropout and g their gradient, the
// scores' gradient is w * g - p * sum(w * g).
void SoftmaxBackwardTile(Matrix scores, float scale, RowDropout dropout,
                         const float* log_sums, Matrix mass,
                         ConstMatrix mass_gradient, Matrix gradient) {
  Buffer buffer;
  float* softmax = buffer.Aligned(1, scores.columns).data;
  for (int64_t i = 0; i < scores.rows; ++i) {
    float* row = scores.Row(i);
    float* row_gradient = gradient.Row(i);
    const RowMask mask(dropout, i);
    const Vector shift = Splat(log_sums[i]);
    const Vector shared = Splat(mass.rows > 0 ? *mass_gradient.Row(i) : 0);
    Vector kept = hn::Zero(kTag);
    Vector total = hn::Zero(kTag);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      const Vector p =
          piece.Within(Exp(hn::MulSub(piece.Load(row), Splat(scale), shift)));
      const Vector weight = mask.Apply(p * Splat(dropout.scale), piece.at);
      const Vector product = weight * (piece.Load(row_gradient) + shared);
      piece.Store(p, softmax);
      piece.Store(weight, row);
      piece.Store(product, row_gradient);
      kept += weight;
      total += product;
    });
    total = hn::SumOfLanes(kTag, total);
    ForEachPiece(scores.columns, [&](auto piece) HWY_ATTR {
      piece.Store(Splat(scale) * hn::NegMulAdd(piece.Load(softmax), total,
                                               piece.Load(row_gradient)),
                  row_gradient);
    });
    if (mass.rows > 0) *mass.Row(i) = hn::ReduceSum(kTag, kept);
  }
}

float SoftmaxLossRow(Matrix logits, int64_t label, float share) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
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

void Softmax(Matrix scores, float scale, RowDropout dropout, float* log_sums,
             Matrix mass) {
  HWY_DYNAMIC_DISPATCH(SoftmaxTile)(scores, scale, dropout, log_sums, mass);
}

void SoftmaxBackward(Matrix scores, float scale, RowDropout dropout,
                     const float* log_sums, Matrix mass,
                     ConstMatrix mass_gradient, Matrix gradient) {
  HWY_DYNAMIC_DISPATCH(SoftmaxBackwardTile)(scores, scale, dropout, log_sums,
                                            mass, mass_gradient, gradient);
}

}  // namespace rankfold::fused::cpu
#endif
