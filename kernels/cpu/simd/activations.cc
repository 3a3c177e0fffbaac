#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/activations.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

struct Normal {
  Vector density;
  Vector distribution;
};

// Abramowitz and Stegun 26.2.17, good to 7.5e-8. One exponential serves both
// the GELU and its derivative.
HWY_INLINE Normal StandardNormal(Vector x) {
  const Vector density =
      Exp(hn::MulAdd(x * x, Splat(-0.5F), Splat(-0.918938533F)));
  const Vector t =
      Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.2316419F), Splat(1));
  Vector series = hn::MulAdd(t, Splat(1.330274429F), Splat(-1.821255978F));
  series = hn::MulAdd(t, series, Splat(1.781477937F));
  series = hn::MulAdd(t, series, Splat(-0.356563782F));
  series = hn::MulAdd(t, series, Splat(0.319381530F));
  const Vector tail = series * t * density;
  return {density, hn::IfNegativeThenElse(x, tail, Splat(1) - tail)};
}

}  // namespace

HWY_INLINE Vector Sigmoid(Vector x) {
  const Vector power = Exp(hn::Neg(hn::Abs(x)));
  return hn::IfNegativeThenElse(x, power, Splat(1)) / (Splat(1) + power);
}

void GateTile(ConstMatrix gate, Matrix up) {
  for (int64_t i = 0; i < up.rows; ++i) {
    ForEachPiece(up.columns, [&](auto piece) HWY_ATTR {
      const Vector value = piece.Load(gate.Row(i));
      piece.Store(value * Sigmoid(value) * piece.Load(up.Row(i)), up.Row(i));
    });
  }
}

void GateBackwardTile(Matrix gate, Matrix up, Matrix gradient) {
  for (int64_t i = 0; i < up.rows; ++i) {
    ForEachPiece(up.columns, [&](auto piece) HWY_ATTR {
      const Vector value = piece.Load(gate.Row(i));
      const Vector other = piece.Load(up.Row(i));
      const Vector incoming = piece.Load(gradient.Row(i));
      const Vector sigmoid = Sigmoid(value);
      const Vector silu = value * sigmoid;
      const Vector slope = hn::MulAdd(silu, Splat(1) - sigmoid, sigmoid);
      piece.Store(incoming * other * slope, gate.Row(i));
      piece.Store(incoming * silu, up.Row(i));
      piece.Store(silu * other, gradient.Row(i));
    });
  }
}

void GeluTile(Matrix x) {
  for (int64_t i = 0; i < x.rows; ++i) {
    float* row = x.Row(i);
    ForEachPiece(x.columns, [&](auto piece) HWY_ATTR {
      const Vector value = piece.Load(row);
      piece.Store(value * StandardNormal(value).distribution, row);
    });
  }
}

void GeluBackwardTile(Matrix x, Matrix gradient, float* bias_gradient) {
  ForEachPiece(x.columns, [=](auto piece) HWY_ATTR {
    Vector sum = hn::Zero(kTag);
    for (int64_t i = 0; i < x.rows; ++i) {
      const Vector value = piece.Load(x.Row(i));
      const Normal normal = StandardNormal(value);
      const Vector before =
          piece.Load(gradient.Row(i)) *
          hn::MulAdd(value, normal.density, normal.distribution);
      piece.Store(value * normal.distribution, x.Row(i));
      piece.Store(before, gradient.Row(i));
      sum += before;
    }
    if (bias_gradient == nullptr) return;
    piece.Store(sum + piece.Load(bias_gradient), bias_gradient);
  });
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(GateTile);
HWY_EXPORT(GateBackwardTile);
HWY_EXPORT(GeluTile);
HWY_EXPORT(GeluBackwardTile);

void Gate(ConstMatrix gate, Matrix up) {
  HWY_DYNAMIC_DISPATCH(GateTile)(gate, up);
}

void GateBackward(Matrix gate, Matrix up, Matrix gradient) {
  HWY_DYNAMIC_DISPATCH(GateBackwardTile)(gate, up, gradient);
}

void Gelu(Matrix x) { HWY_DYNAMIC_DISPATCH(GeluTile)(x); }

void GeluBackward(Matrix x, Matrix gradient, float* bias_gradient) {
  HWY_DYNAMIC_DISPATCH(GeluBackwardTile)(x, gradient, bias_gradient);
}

}  // namespace rankfold::fused::cpu
#endif
