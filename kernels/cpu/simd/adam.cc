#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/adam.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {

void AdamTile(AdamSpan span, AdamCoefficients c) {
  ForEachPiece(span.size, [=](auto piece) HWY_ATTR {
    const Vector value = piece.Load(span.values);
    Vector gradient = hn::MulAdd(piece.Load(span.gradients),
                                 Splat(c.gradient_scale), value * Splat(c.l2));
    if (span.pull != nullptr) gradient += piece.Load(span.pull);
    Vector first = piece.Load(span.first_moments);
    Vector second = piece.Load(span.second_moments);
    first = hn::MulAdd(gradient - first, Splat(c.first_blend), first);
    second = hn::MulAdd(hn::MulSub(gradient, gradient, second),
                        Splat(c.second_blend), second);
    const Vector root =
        hn::Sqrt(second * Splat(c.second_correction)) + Splat(c.epsilon);
    piece.Store(
        hn::NegMulAdd(Splat(c.step_size), first / root, value * Splat(c.decay)),
        span.values);
    piece.Store(first, span.first_moments);
    piece.Store(second, span.second_moments);
    piece.Store(hn::Zero(kTag), span.gradients);
  });
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(AdamTile);

void AdamUpdate(const AdamSpan& span, const AdamCoefficients& coefficients) {
  HWY_DYNAMIC_DISPATCH(AdamTile)(span, coefficients);
}

}  // namespace rankfold::fused::cpu
#endif
