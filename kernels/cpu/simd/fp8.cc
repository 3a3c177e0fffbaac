#include <algorithm>
#include <cmath>
#include <cstring>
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

using Codes = hn::Vec<decltype(kBits)>;

template <bool kWhole>
HWY_INLINE Codes LoadCodes(Piece<kWhole> piece, const uint8_t* codes) {
  if constexpr (kWhole) {
    return hn::PromoteTo(kBits, hn::LoadU(kBytes, codes + piece.at));
  }
  return hn::PromoteTo(kBits, hn::LoadN(kBytes, codes + piece.at, piece.count));
}

template <bool kWhole>
HWY_INLINE void StoreCodes(Piece<kWhole> piece, Codes code, uint8_t* codes) {
  const auto bytes = hn::DemoteTo(kBytes, code);
  if constexpr (kWhole) {
    hn::StoreU(bytes, kBytes, codes + piece.at);
  } else {
    hn::StoreN(bytes, kBytes, codes + piece.at, piece.count);
  }
}

HWY_INLINE Vector SizeOf(Codes code) {
  const auto level = hn::And(code, Bits(0x7F));
  return hn::IfThenElse(
      hn::RebindMask(kTag, hn::Lt(level, Bits(kFirstNormal))),
      hn::ConvertTo(kTag, level) * Splat(kFp8Least),
      hn::BitCast(kTag, hn::ShiftLeft<20>(level + Bits(kRebias))));
}

HWY_INLINE Vector WithSignOf(Codes code, Vector size) {
  return hn::CopySignToAbs(size, hn::BitCast(kTag, hn::ShiftLeft<24>(code)));
}

// The nearest code to `size`, which is at most kFp8Most, with the sign of
// `value`.
HWY_INLINE Codes CodeOf(Vector size, Vector value) {
  const auto bits = hn::BitCast(kBits, size);
  const auto odd = hn::And(hn::ShiftRight<20>(bits), Bits(1));
  const auto level = hn::IfThenElse(
      hn::RebindMask(kBits, hn::Lt(size, Splat(kFirstNormal * kFp8Least))),
      hn::NearestInt(size * Splat(1 / kFp8Least)),
      hn::ShiftRight<20>(bits + odd + Bits(0x7FFFF)) - Bits(kRebias));
  return hn::Or(level, hn::And(hn::ShiftRight<24>(hn::BitCast(kBits, value)),
                               Bits(0x80)));
}

}  // namespace

void EncodeScaled(const float* from, int64_t size, uint8_t* to) {
  for (; size > 0; size -= kScaledGroup, from += kScaledGroup) {
    const int64_t count = std::min(size, kScaledGroup);
    Vector highest = Splat(1e-30F);
    ForEachPiece(count, [&](auto piece) HWY_ATTR {
      highest = hn::Max(highest, hn::Abs(piece.Load(from)));
    });
    const float scale = hn::ReduceMax(kTag, highest) / kFp8Most;
    std::memcpy(to, &scale, sizeof(scale));
    to += sizeof(scale);
    const Vector inverse = Splat(1 / scale);
    ForEachPiece(count, [&](auto piece) HWY_ATTR {
      const Vector value = piece.Load(from);
      StoreCodes(piece, CodeOf(hn::Abs(value) * inverse, value), to);
    });
    to += count;
  }
}

void DecodeScaled(const uint8_t* from, int64_t size, float* to) {
  for (; size > 0; size -= kScaledGroup, to += kScaledGroup) {
    const int64_t count = std::min(size, kScaledGroup);
    float scale = 0;
    std::memcpy(&scale, from, sizeof(scale));
    from += sizeof(scale);
    ForEachPiece(count, [&](auto piece) HWY_ATTR {
      const Codes code = LoadCodes(piece, from);
      piece.Store(WithSignOf(code, SizeOf(code) * Splat(scale)), to);
    });
    from += count;
  }
}

void DecodeGroup(const uint8_t* codes, const float* range, int64_t size,
                 float* exact) {
  const float root = 1 / std::max(range[1], kFp8LeastPower);
  ForEachPiece(size, [=](auto piece) HWY_ATTR {
    const Codes code = LoadCodes(piece, codes);
    const Vector stored = SizeOf(code);
    const Vector value = hn::IfThenZeroElse(
        hn::Eq(stored, Splat(0)),
        Power(stored * Splat(1 / kFp8Most), root) * Splat(range[0]));
    piece.Store(WithSignOf(code, value), exact);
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
    const auto zero = hn::RebindMask(kBits, hn::Eq(value, Splat(0)));
    StoreCodes(piece, hn::IfThenZeroElse(zero, CodeOf(stored, value)), codes);
  });
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(DecodeGroup);
HWY_EXPORT(EncodeGroup);
HWY_EXPORT(DecodeScaled);
HWY_EXPORT(EncodeScaled);

void ToScaledFp8(const float* from, int64_t size, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(EncodeScaled)(from, size, to);
}

void FromScaledFp8(const uint8_t* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(DecodeScaled)(from, size, to);
}

void DecodeFp8(const uint8_t* codes, const float* range, int64_t size,
               float* exact) {
  HWY_DYNAMIC_DISPATCH(DecodeGroup)(codes, range, size, exact);
}

void EncodeFp8(const float* exact, int64_t size, uint8_t* codes, float* range) {
  HWY_DYNAMIC_DISPATCH(EncodeGroup)(exact, size, codes, range);
}

}  // namespace rankfold::fused::cpu
#endif
