#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/fp8.cc"

#include "hwy/foreach_target.h"  // IWYU pragma: keep
// This comes after foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Tag> kBits;
constexpr hn::Rebind<uint8_t, Tag> kBytes;
// Turns FP32's exponent into E4M3's, above a fraction of three bits.
constexpr int kRebias = (127 - 7) << 3;
// Smaller codes are multiples of kFp8Least.
constexpr int kFirstNormal = 8;

HWY_INLINE auto Bits(int32_t value) { return hn::Set(kBits, value); }

HWY_INLINE Vector Power(Vector base, float power) {
  return Exp(hn::Log(kTag, hn::Max(base, Splat(1e-30F))) * Splat(power));
}

}  // namespace

void DecodeGroup(const uint8_t* codes, const float* range, int64_t size,
                 float* exact) {
  const float root = 1 / std::max(range[1], kFp8LeastPower);
  ForEachPiece(size, [=](auto piece) HWY_ATTR {
    const auto code =
        hn::PromoteTo(kBits, hn::LoadN(kBytes, codes + piece.at, piece.count));
    const auto level = hn::And(code, Bits(0x7F));
    const Vector stored = hn::IfThenElse(
        hn::RebindMask(kTag, hn::Lt(level, Bits(kFirstNormal))),
        hn::ConvertTo(kTag, level) * Splat(kFp8Least),
        hn::BitCast(kTag, hn::ShiftLeft<20>(level + Bits(kRebias))));
    const Vector value = hn::IfThenZeroElse(
        hn::Eq(stored, Splat(0)),
        Power(stored * Splat(1 / kFp8Most), root) * Splat(range[0]));
    piece.Store(
        hn::CopySignToAbs(value, hn::BitCast(kTag, hn::ShiftLeft<24>(code))),
        exact);
  });
}

void EncodeGroup(const float* exact, int64_t size, uint8_t* codes,
                 float* range) {
  const Vector none = Splat(std::numeric_limits<float>::max());
  Vector highest = Splat(std::numeric_limits<float>::min());
  Vector lowest = none;
  ForEachPiece(size, [&](auto piece) HWY_ATTR {
    const Vector value = hn::Abs(piece.Load(exact));
    highest = hn::Max(highest, value);
    lowest =
        hn::Min(lowest, hn::IfThenElse(hn::Eq(value, Splat(0)), none, value));
  });
  const float largest = hn::ReduceMax(kTag, highest);
  const float least = std::min(hn::ReduceMin(kTag, lowest), largest);
  const float power = std::clamp(kFp8LogRange / std::log(largest / least),
                                 kFp8LeastPower, kFp8MostPower);
  range[0] = largest;
  range[1] = power;
  ForEachPiece(size, [=](auto piece) HWY_ATTR {
    const Vector value = piece.Load(exact);
    const Vector stored = hn::Clamp(
        Power(hn::Abs(value) / Splat(largest), power) * Splat(kFp8Most),
        Splat(kFp8Least), Splat(kFp8Most));
    const auto bits = hn::BitCast(kBits, stored);
    const auto odd = hn::And(hn::ShiftRight<20>(bits), Bits(1));
    const auto level = hn::IfThenElse(
        hn::RebindMask(kBits, hn::Lt(stored, Splat(kFirstNormal * kFp8Least))),
        hn::NearestInt(stored * Splat(1 / kFp8Least)),
        hn::ShiftRight<20>(bits + odd + Bits(0x7FFFF)) - Bits(kRebias));
    const auto sign =
        hn::And(hn::ShiftRight<24>(hn::BitCast(kBits, value)), Bits(0x80));
    const auto code = hn::IfThenZeroElse(
        hn::RebindMask(kBits, hn::Eq(value, Splat(0))), hn::Or(level, sign));
    hn::StoreN(hn::DemoteTo(kBytes, code), kBytes, codes + piece.at,
               piece.count);
  });
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(DecodeGroup);
HWY_EXPORT(EncodeGroup);

void DecodeFp8(const uint8_t* codes, const float* range, int64_t size,
               float* exact) {
  HWY_DYNAMIC_DISPATCH(DecodeGroup)(codes, range, size, exact);
}

void EncodeFp8(const float* exact, int64_t size, uint8_t* codes, float* range) {
  HWY_DYNAMIC_DISPATCH(EncodeGroup)(exact, size, codes, range);
}

}  // namespace rankfold::fused::cpu
#endif
