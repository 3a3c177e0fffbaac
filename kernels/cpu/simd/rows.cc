// Addition, dropout, norms and rotation, a row at a time.

#include <cmath>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

struct Moments {
  Vector mean;
  Vector inverse_deviation;
};

// Two passes, because the mean of squares loses the variance of a shifted row.
HWY_INLINE Moments MomentsOf(const float* row, int64_t size,
                             const NormWeights& norm) {
  const auto count = static_cast<float>(size);
  Vector sum = hn::Zero(kTag);
  if (norm.bias != nullptr) {
    ForEachPiece(size, [&](auto piece) HWY_ATTR { sum += piece.Load(row); });
  }
  const Vector mean = Splat(hn::ReduceSum(kTag, sum) / count);
  Vector squares = hn::Zero(kTag);
  ForEachPiece(size, [&](auto piece) HWY_ATTR {
    const Vector centred = piece.Within(piece.Load(row) - mean);
    squares = hn::MulAdd(centred, centred, squares);
  });
  const float variance = hn::ReduceSum(kTag, squares) / count;
  return {mean, Splat(1 / std::sqrt(variance + norm.epsilon))};
}

}  // namespace

void AddTile(ConstMatrix from, Matrix to) {
  for (int64_t i = 0; i < from.rows; ++i) {
    const float* source = from.Row(i);
    float* row = to.Row(i);
    ForEachPiece(from.columns, [&](auto piece) HWY_ATTR {
      piece.Store(piece.Load(row) + piece.Load(source), row);
    });
  }
}

void DropTile(ConstMatrix from, RowDropout dropout, Matrix to) {
  for (int64_t i = 0; i < from.rows; ++i) {
    const RowMask mask(dropout, i);
    const float* source = from.Row(i);
    float* row = to.Row(i);
    const Vector scale = Splat(dropout.scale);
    ForEachPiece(from.columns, [&](auto piece) HWY_ATTR {
      piece.Store(mask.Apply(piece.Load(source) * scale, piece.at), row);
    });
  }
}

void RotateTile(const Rotation& rotation, Matrix output) {
  const int64_t half = rotation.cos_sin.columns / 2;
  for (int64_t i = 0; i < output.rows; ++i) {
    const float* cos_sin = rotation.cos_sin.Row(i);
    ForEachPiece(half, [&](auto piece) HWY_ATTR {
      const Vector cosine = piece.Load(cos_sin);
      const Vector sine =
          piece.Load(cos_sin + half) * Splat(rotation.direction);
      for (int64_t head = 0; head < output.columns; head += 2 * half) {
        const Vector x = piece.Load(rotation.input.Row(i) + head);
        const Vector y = piece.Load(rotation.input.Row(i) + head + half);
        piece.Store(hn::NegMulAdd(y, sine, x * cosine), output.Row(i) + head);
        piece.Store(hn::MulAdd(x, sine, y * cosine),
                    output.Row(i) + head + half);
      }
    });
  }
}

void NormaliseTile(Matrix x, NormWeights norm) {
  for (int64_t i = 0; i < x.rows; ++i) {
    float* row = x.Row(i);
    const Moments moments = MomentsOf(row, x.columns, norm);
    ForEachPiece(x.columns, [&](auto piece) HWY_ATTR {
      const Vector unit =
          (piece.Load(row) - moments.mean) * moments.inverse_deviation;
      const Vector bias =
          norm.bias == nullptr ? Splat(0) : piece.Load(norm.bias);
      piece.Store(hn::MulAdd(unit, piece.Load(norm.weight), bias), row);
    });
  }
}

void NormaliseBackwardTile(Matrix x, NormWeights norm, ConstMatrix gradient,
                           Matrix x_gradient, Matrix norm_gradient) {
  float* weight_sums = norm_gradient.Row(0);
  float* bias_sums = norm_gradient.Row(1);
  const Vector share = Splat(1 / static_cast<float>(x.columns));
  for (int64_t i = 0; i < x.rows; ++i) {
    float* row = x.Row(i);
    const float* incoming = gradient.Row(i);
    float* outgoing = x_gradient.Row(i);
    const Moments moments = MomentsOf(row, x.columns, norm);
    Vector mean = hn::Zero(kTag);
    Vector along = hn::Zero(kTag);
    ForEachPiece(x.columns, [&](auto piece) HWY_ATTR {
      const Vector unit =
          (piece.Load(row) - moments.mean) * moments.inverse_deviation;
      const Vector g = piece.Load(incoming);
      const Vector weighted = g * piece.Load(norm.weight);
      piece.Store(hn::MulAdd(g, unit, piece.Load(weight_sums)), weight_sums);
      piece.Store(g + piece.Load(bias_sums), bias_sums);
      piece.Store(unit, row);
      mean += weighted;
      along = hn::MulAdd(weighted, unit, along);
    });
    mean = norm.bias == nullptr ? Splat(0) : hn::SumOfLanes(kTag, mean) * share;
    along = hn::SumOfLanes(kTag, along) * share;
    ForEachPiece(x.columns, [&](auto piece) HWY_ATTR {
      const Vector centred =
          hn::MulSub(piece.Load(incoming), piece.Load(norm.weight), mean);
      piece.Store(hn::NegMulAdd(piece.Load(row), along, centred) *
                      moments.inverse_deviation,
                  outgoing);
    });
  }
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(AddTile);
HWY_EXPORT(DropTile);
HWY_EXPORT(RotateTile);
HWY_EXPORT(NormaliseTile);
HWY_EXPORT(NormaliseBackwardTile);

void Add(ConstMatrix from, Matrix to) {
  HWY_DYNAMIC_DISPATCH(AddTile)(from, to);
}

void Drop(ConstMatrix from, RowDropout dropout, Matrix to) {
  HWY_DYNAMIC_DISPATCH(DropTile)(from, dropout, to);
}

void Rotate(const Rotation& rotation, Matrix output) {
  HWY_DYNAMIC_DISPATCH(RotateTile)(rotation, output);
}

void Normalise(Matrix x, const NormWeights& norm) {
  HWY_DYNAMIC_DISPATCH(NormaliseTile)(x, norm);
}

void NormaliseBackward(Matrix x, const NormWeights& norm, ConstMatrix gradient,
                       Matrix x_gradient, Matrix norm_gradient) {
  HWY_DYNAMIC_DISPATCH(NormaliseBackwardTile)(x, norm, gradient, x_gradient,
                                              norm_gradient);
}

}  // namespace rankfold::fused::cpu
#endif
