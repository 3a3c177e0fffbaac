// Helpers for the SIMD routines. Highway includes this once for each target.

#if defined(RANKFOLD_KERNELS_CPU_SIMD_VECTOR_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef RANKFOLD_KERNELS_CPU_SIMD_VECTOR_INL_H_
#undef RANKFOLD_KERNELS_CPU_SIMD_VECTOR_INL_H_
#else
#define RANKFOLD_KERNELS_CPU_SIMD_VECTOR_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/dropout_rule.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kTag);

HWY_INLINE Vector Splat(float value) { return hn::Set(kTag, value); }

// One vector's worth of a row: a whole one, or what is left at the end.
template <bool kWhole>
struct Piece {
  int64_t at;
  int64_t count;

  // Lanes past the end are 0.
  HWY_INLINE Vector Load(const float* row) const {
    if constexpr (kWhole) return hn::LoadU(kTag, row + at);
    return hn::LoadN(kTag, row + at, count);
  }
  HWY_INLINE void Store(Vector value, float* row) const {
    if constexpr (kWhole) {
      hn::StoreU(value, kTag, row + at);
    } else {
      hn::StoreN(value, kTag, row + at, count);
    }
  }
  // `value`, with `fill` in the lanes past the end.
  HWY_INLINE Vector Within(Vector value, float fill = 0) const {
    if constexpr (kWhole) return value;
    return hn::IfThenElse(hn::FirstN(kTag, count), value, Splat(fill));
  }
};

template <typename Visit>
HWY_INLINE void ForEachPiece(int64_t size, const Visit& visit) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(Piece<true>{at, kLanes});
  if (at < size) visit(Piece<false>{at, size - at});
}

// For x under 88. Unlike Highway's Exp it passes NaN on, so that a diverged job
// shows in its loss, and it skips the handling of overflow.
HWY_INLINE Vector Exp(Vector x) {
  x = hn::IfThenElse(hn::Lt(x, Splat(-87)), Splat(-87), x);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Vector magic = Splat(12582912.0F + 127);
  const Vector shifted = hn::MulAdd(x, Splat(1.44269504F), magic);
  const Vector whole = shifted - magic;
  Vector rest = hn::NegMulAdd(whole, Splat(0.693359375F), x);
  rest = hn::NegMulAdd(whole, Splat(-2.12194440e-4F), rest);
  Vector series = hn::MulAdd(rest, Splat(1.0F / 720), Splat(1.0F / 120));
  series = hn::MulAdd(rest, series, Splat(1.0F / 24));
  series = hn::MulAdd(rest, series, Splat(1.0F / 6));
  series = hn::MulAdd(rest, series, Splat(0.5F));
  series = hn::MulAdd(rest, series, Splat(1));
  series = hn::MulAdd(rest, series, Splat(1));
  const hn::RebindToUnsigned<Tag> bits;
  return series *
         hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
}

// One row's dropout mask; see dropout_rule.h.
class RowMask {
 public:
  HWY_INLINE RowMask(const RowDropout& dropout, int64_t row)
      : on_(dropout.seeds != nullptr),
        seed_(on_ ? dropout.seeds[row] : 0),
        threshold_(dropout.threshold) {}

  // Zeroes the dropped lanes of the piece that starts at element `at`.
  HWY_INLINE Vector Apply(Vector value, int64_t at) const {
    if (!on_) return value;
    const hn::RebindToUnsigned<Tag> u;
    const hn::RebindToSigned<Tag> s;
    auto x = hn::Iota(u, 0) * hn::Set(u, kElementStride) +
             hn::Set(u, seed_ + static_cast<uint32_t>(at) * kElementStride);
    x = hn::Xor(x, hn::ShiftRight<16>(x)) * hn::Set(u, kMixFirst);
    x = hn::Xor(x, hn::ShiftRight<15>(x)) * hn::Set(u, kMixSecond);
    x = hn::Xor(x, hn::ShiftRight<16>(x));
    const auto dropped =
        hn::Lt(hn::BitCast(s, hn::ShiftRight<8>(x)), hn::Set(s, threshold_));
    return hn::IfThenZeroElse(hn::RebindMask(kTag, dropped), value);
  }

 private:
  bool on_;
  uint32_t seed_;
  int32_t threshold_;
};

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
