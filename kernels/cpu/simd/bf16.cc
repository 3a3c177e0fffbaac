#include <cpuid.h>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/bf16.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {

constexpr hn::Rebind<hwy::bfloat16_t, Tag> kHalves;
constexpr hn::Rebind<uint16_t, Tag> kHalfBits;

void ToBf16Row(const float* from, int64_t size, uint16_t* to) {
  ForEachPiece(size, [=](auto piece) HWY_ATTR {
    const auto bits =
        hn::BitCast(kHalfBits, hn::DemoteTo(kHalves, piece.Load(from)));
    if (piece.count == kLanes) {
      hn::StoreU(bits, kHalfBits, to + piece.at);
    } else {
      hn::StoreN(bits, kHalfBits, to + piece.at, piece.count);
    }
  });
}

void FromBf16Row(const uint16_t* from, int64_t size, float* to) {
  ForEachPiece(size, [=](auto piece) HWY_ATTR {
    const auto bits = piece.count == kLanes
                          ? hn::LoadU(kHalfBits, from + piece.at)
                          : hn::LoadN(kHalfBits, from + piece.at, piece.count);
    piece.Store(hn::PromoteTo(kTag, hn::BitCast(kHalves, bits)), to);
  });
}

bool HasBf16Instructions() { return HWY_NATIVE_DOT_BF16 != 0; }

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(ToBf16Row);
HWY_EXPORT(FromBf16Row);
HWY_EXPORT(HasBf16Instructions);

void ToBf16(const float* from, int64_t size, uint16_t* to) {
  HWY_DYNAMIC_DISPATCH(ToBf16Row)(from, size, to);
}

void FromBf16(const uint16_t* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(FromBf16Row)(from, size, to);
}

bool HasBf16Products() { return HWY_DYNAMIC_DISPATCH(HasBf16Instructions)(); }

bool HasAmx() {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  // Leaf 7 has AMX-BF16 in bit 22 of EDX.
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (d >> 22 & 1) != 0;
}

}  // namespace rankfold::fused::cpu
#endif
