// AdamW in FP32 registers, whatever the formats in memory. BF16 is rounded with
// integer operations, so no processor needs instructions for it.

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/adam.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Tag> kBits;
constexpr hn::Rebind<Bf16, Tag> kHalves;

// To the nearest BF16 number, and ties to even.
HWY_INLINE Vector Rounded(Vector value) {
  const auto bits = hn::BitCast(kBits, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  return hn::BitCast(kTag, hn::And(bits + odd + hn::Set(kBits, 0x7FFF),
                                   hn::Set(kBits, 0xFFFF0000)));
}

template <typename T, bool kWhole>
HWY_INLINE Vector Load(Piece<kWhole> piece, const T* row) {
  if constexpr (std::is_same_v<T, float>) {
    return piece.Load(row);
  } else {
    const auto halves = kWhole
                            ? hn::LoadU(kHalves, row + piece.at)
                            : hn::LoadN(kHalves, row + piece.at, piece.count);
    return hn::BitCast(kTag, hn::ShiftLeft<16>(hn::PromoteTo(kBits, halves)));
  }
}

// Returns what it stored.
template <typename T, bool kWhole>
HWY_INLINE Vector Store(Piece<kWhole> piece, Vector value, T* row) {
  if constexpr (std::is_same_v<T, float>) {
    piece.Store(value, row);
  } else {
    value = Rounded(value);
    const auto halves =
        hn::TruncateTo(kHalves, hn::ShiftRight<16>(hn::BitCast(kBits, value)));
    if constexpr (kWhole) {
      hn::StoreU(halves, kHalves, row + piece.at);
    } else {
      hn::StoreN(halves, kHalves, row + piece.at, piece.count);
    }
  }
  return value;
}

template <bool kWide>
using Entry = std::conditional_t<kWide, float, Bf16>;

template <typename T>
HWY_INLINE T* From(void* data, int64_t at) {
  return data == nullptr ? nullptr : static_cast<T*>(data) + at;
}

// The moments point at the range's first entry, and the span at its own.
template <WeightFormat kWeights, MomentFormat kMoments, typename Moment>
HWY_NOINLINE void Update(const AdamSpan& span, Range range, Moment* firsts,
                         Moment* seconds, AdamCoefficients c,
                         DescentTotals& totals) {
  using Value = Entry<kWeights == WeightFormat::kFp32>;
  auto* values = From<Value>(span.values, range.begin);
  auto* gradients = From<Value>(span.gradients, range.begin);
  auto* rest =
      From<Entry<kWeights == WeightFormat::kMaster>>(span.rest, range.begin);
  auto* second_low = From<Bf16>(span.second_low, range.begin);
  const float* pull = span.pull == nullptr ? nullptr : span.pull + range.begin;
  Vector sums[kDescentSums];
  for (Vector& sum : sums) sum = Splat(0);

  ForEachPiece(range.size, [&](auto piece) HWY_ATTR {
    const Vector seen = Load(piece, values);
    Vector kept = seen;
    if constexpr (kWeights == WeightFormat::kMaster) kept = Load(piece, rest);
    if constexpr (kWeights == WeightFormat::kTwoPart) kept += Load(piece, rest);
    Vector gradient = hn::MulAdd(Load(piece, gradients),
                                 Splat(c.gradient_scale), kept * Splat(c.l2));
    if (pull != nullptr) gradient += piece.Load(pull);
    Store(piece, Splat(0), gradients);

    Vector first = Load(piece, firsts);
    first = hn::MulAdd(gradient - first, Splat(c.first_blend), first);
    Store(piece, first, firsts);
    Vector second = Load(piece, seconds);
    if constexpr (kMoments == MomentFormat::kTwoPart) {
      second += Load(piece, second_low);
    }
    const Vector blend = Splat(c.second_blend);
    if constexpr (kMoments == MomentFormat::kBf16) {
      second = hn::MulAdd(gradient * gradient, blend,
                          Rounded(hn::NegMulAdd(second, blend, second)));
    } else {
      second =
          hn::MulAdd(hn::MulSub(gradient, gradient, second), blend, second);
    }
    [[maybe_unused]] const Vector second_high = Store(piece, second, seconds);
    if constexpr (kMoments == MomentFormat::kTwoPart) {
      Store(piece, second - second_high, second_low);
    }

    const Vector root =
        hn::Sqrt(second * Splat(c.second_correction)) + Splat(c.epsilon);
    const Vector change =
        hn::NegMulSub(Splat(c.step_size), first / root, kept * Splat(c.decay));
    const Vector exact = kept + change;
    const Vector now_seen = Store(piece, exact, values);
    if constexpr (kWeights == WeightFormat::kFp32) return;
    Vector now_kept = now_seen;
    if constexpr (kWeights == WeightFormat::kMaster) {
      now_kept = Store(piece, exact, rest);
    } else if constexpr (kWeights == WeightFormat::kTwoPart) {
      now_kept += Store(piece, exact - now_seen, rest);
    }

    const Vector moving =
        hn::IfThenElseZero(hn::Ne(change, Splat(0)), Splat(1));
    const auto add = [&](DescentSum sum, Vector real) HWY_ATTR {
      sums[sum] = hn::MulAdd(change, real, sums[sum]);
    };
    add(kIntendedSquares, change);
    add(kKeptProducts, now_kept - kept);
    add(kSeenProducts, now_seen - seen);
    sums[kMoving] += moving;
    sums[kNotKept] += hn::IfThenElseZero(hn::Eq(now_kept, kept), moving);
    sums[kNotSeen] += hn::IfThenElseZero(hn::Eq(now_seen, seen), moving);
  });
  for (int i = 0; i < kDescentSums; ++i) {
    totals[i] += hn::ReduceSum(kTag, sums[i]);
  }
}

template <WeightFormat kWeights>
void UpdateFp8(const AdamSpan& span, Range range, const AdamCoefficients& c,
               DescentTotals& totals) {
  for (int64_t at = range.begin; at < range.end(); at += kFp8Group) {
    const int64_t size = std::min(kFp8Group, range.end() - at);
    float* ranges = span.ranges + at / kFp8Group * kFp8Ranges;
    auto* first_codes = From<uint8_t>(span.first_moments, at);
    auto* second_codes = From<uint8_t>(span.second_moments, at);
    HWY_ALIGN float firsts[kFp8Group];
    HWY_ALIGN float seconds[kFp8Group];
    DecodeFp8(first_codes, ranges, size, firsts);
    DecodeFp8(second_codes, ranges + 2, size, seconds);
    Update<kWeights, MomentFormat::kFp32>(span, {at, size}, firsts, seconds, c,
                                          totals);
    EncodeFp8(firsts, size, first_codes, ranges);
    EncodeFp8(seconds, size, second_codes, ranges + 2);
  }
}

}  // namespace

void AdamTile(const AdamSpan& span, Range range, const AdamCoefficients& c,
              DescentTotals& totals) {
  WithFormats(span, [&](auto weights, auto moments) HWY_ATTR {
    if constexpr (moments() == MomentFormat::kFp8) {
      UpdateFp8<weights()>(span, range, c, totals);
    } else {
      using Moment = Entry<moments() == MomentFormat::kFp32>;
      Update<weights(), moments()>(
          span, range, From<Moment>(span.first_moments, range.begin),
          From<Moment>(span.second_moments, range.begin), c, totals);
    }
  });
}

}  // namespace rankfold::fused::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::fused::cpu {

HWY_EXPORT(AdamTile);

void AdamUpdate(const AdamSpan& span, Range range,
                const AdamCoefficients& coefficients, DescentTotals& totals) {
  HWY_DYNAMIC_DISPATCH(AdamTile)(span, range, coefficients, totals);
}

}  // namespace rankfold::fused::cpu
#endif
