// AdamW in FP32 registers, whatever the formats in memory. No processor needs
// instructions for BF16.

#include <algorithm>
#include <array>
#include <type_traits>

#include "kernels/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/adam.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::fused::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Tag> kBits;
constexpr hn::Repartition<Bf16, Tag> kHalves;

// To the nearest BF16 number, and ties to even: the sum has no room for the
// value's last 16 bits. Both products are exact, so fusing changes nothing.
// Beyond 5e33, which only a diverged job reaches, the result is NaN.
HWY_INLINE Vector Rounded(Vector value) {
  const Vector shift = Splat(1 << 16);
  return hn::NegMulAdd(value, shift, hn::MulAdd(value, shift, value));
}

template <typename T>
HWY_INLINE Vector AsStored(Vector value, const T*) {
  if constexpr (std::is_same_v<T, Bf16>) return Rounded(value);
  return value;
}

using Two = std::array<Vector, 2>;

// Two vectors' worth of entries, or what is left at the end. With `kDealt`, one
// vector has the even entries and the other the odd ones, since BF16 then moves
// in and out with no shuffle.
template <bool kWhole, bool kDealt>
struct Stretch {
  int64_t at;
  int64_t count;

  HWY_INLINE Two Load(const float* row) const {
    Prefetch(row);
    const Vector a = Half(0).Load(row);
    const Vector b = Half(1).Load(row);
    if constexpr (!kDealt) return {a, b};
    return {hn::ConcatEven(kTag, b, a), hn::ConcatOdd(kTag, b, a)};
  }

  HWY_INLINE Two Load(const Bf16* row) const {
    Prefetch(row);
    const auto bits =
        hn::BitCast(kBits, kWhole ? hn::LoadU(kHalves, row + at)
                                  : hn::LoadN(kHalves, row + at, count));
    return {hn::BitCast(kTag, hn::ShiftLeft<16>(bits)),
            hn::BitCast(kTag, hn::And(bits, hn::Set(kBits, kOddHalf)))};
  }

  HWY_INLINE void Store(const Two& two, float* row) const {
    const auto [a, b] = two;
    Half(0).Store(kDealt ? hn::InterleaveWholeLower(kTag, a, b) : a, row);
    Half(1).Store(kDealt ? hn::InterleaveWholeUpper(kTag, a, b) : b, row);
  }

  // The values have been rounded.
  HWY_INLINE void Store(const Two& two, Bf16* row) const {
    const auto halves = hn::BitCast(
        kHalves,
        hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(kBits, two[0])),
                  hn::BitCast(kBits, two[1]), hn::Set(kBits, kOddHalf)));
    if constexpr (kWhole) {
      hn::StoreU(halves, kHalves, row + at);
    } else {
      hn::StoreN(halves, kHalves, row + at, count);
    }
  }

 private:
  static constexpr uint32_t kOddHalf = 0xFFFF0000;

  // The processor's own prefetching stops at each page. A prefetch past the end
  // is harmless.
  template <typename T>
  HWY_INLINE void Prefetch(const T* row) const {
    constexpr size_t kAhead = 512;
    for (size_t line = 0; line < 2 * kLanes * sizeof(T); line += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(row + at) + kAhead +
                         line);
    }
  }

  HWY_INLINE Piece<kWhole> Half(int64_t index) const {
    const int64_t skipped =
        kWhole ? index * kLanes : std::min<int64_t>(index * kLanes, count);
    return {at + skipped, std::min<int64_t>(count - skipped, kLanes)};
  }
};

template <bool kWide>
using Entry = std::conditional_t<kWide, float, Bf16>;

template <typename T>
HWY_INLINE T* From(void* data, int64_t at) {
  return data == nullptr ? nullptr : static_cast<T*>(data) + at;
}

// mean / (sqrt(square) + epsilon). The divider would bound the speed, and the
// processor's 12-bit estimates are finer than a BF16 moment.
template <typename Moment>
HWY_INLINE Vector Direction(Vector mean, Vector square,
                            const AdamCoefficients& c) {
  if constexpr (std::is_same_v<Moment, float>) {
    return mean /
           (hn::Sqrt(square * Splat(c.second_correction)) + Splat(c.epsilon));
  }
  const Vector positive =
      hn::MulAdd(square, Splat(c.second_correction), Splat(2e-38F));
  return mean * hn::ApproximateReciprocal(hn::MulAdd(
                    positive, hn::ApproximateReciprocalSqrt(positive),
                    Splat(c.epsilon)));
}

// All that is stored of a weight.
template <WeightFormat kWeights>
HWY_INLINE Vector Joined(Vector high, Vector rest) {
  if constexpr (kWeights == WeightFormat::kTwoPart) return high + rest;
  return kWeights == WeightFormat::kMaster ? rest : high;
}

// Takes the intended change and the two real ones. See DescentSum.
HWY_INLINE void Tally(Vector change, Vector kept, Vector seen,
                      Vector (&sums)[kDescentSums]) {
  const auto count = [&](DescentSum sum, auto mask) HWY_ATTR {
    sums[sum] = hn::MaskedAddOr(sums[sum], mask, sums[sum], Splat(1));
  };
  sums[kIntendedSquares] = hn::MulAdd(change, change, sums[kIntendedSquares]);
  sums[kKeptProducts] = hn::MulAdd(change, kept, sums[kKeptProducts]);
  sums[kSeenProducts] = hn::MulAdd(change, seen, sums[kSeenProducts]);
  const auto moving = hn::Ne(change, Splat(0));
  count(kMoving, moving);
  count(kNotKept, hn::MaskedEq(moving, kept, Splat(0)));
  count(kNotSeen, hn::MaskedEq(moving, seen, Splat(0)));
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

  constexpr bool kHasRest =
      kWeights == WeightFormat::kMaster || kWeights == WeightFormat::kTwoPart;
  constexpr bool kHasLow = kMoments == MomentFormat::kTwoPart;
  const bool tallied = span.descent != nullptr;
  const auto update = [&](auto stretch) HWY_ATTR {
    const Two zeros = {Splat(0), Splat(0)};
    const Two raw = stretch.Load(gradients);
    const Two pulls = pull == nullptr ? zeros : stretch.Load(pull);
    Two high = stretch.Load(values);
    Two rests = kHasRest ? stretch.Load(rest) : zeros;
    Two first = stretch.Load(firsts);
    Two second = stretch.Load(seconds);
    Two lows = kHasLow ? stretch.Load(second_low) : zeros;

    HWY_UNROLL(2)
    for (int i = 0; i < 2; ++i) {
      const Vector seen = high[i];
      const Vector kept = Joined<kWeights>(seen, rests[i]);
      const Vector gradient =
          hn::MulAdd(raw[i], Splat(c.gradient_scale),
                     hn::MulAdd(kept, Splat(c.l2), pulls[i]));
      const Vector mean =
          hn::MulAdd(gradient - first[i], Splat(c.first_blend), first[i]);
      const Vector blend = Splat(c.second_blend);
      Vector square = kHasLow ? second[i] + lows[i] : second[i];
      // One part decays, and is rounded, before it grows.
      square = kMoments == MomentFormat::kBf16
                   ? hn::MulAdd(gradient * gradient, blend,
                                Rounded(hn::NegMulAdd(square, blend, square)))
                   : hn::MulAdd(hn::MulSub(gradient, gradient, square), blend,
                                square);
      first[i] = AsStored(mean, firsts);
      second[i] = AsStored(square, seconds);
      lows[i] = Rounded(square - second[i]);

      const Vector change =
          hn::NegMulSub(Splat(c.step_size), Direction<Moment>(mean, square, c),
                        kept * Splat(c.decay));
      const Vector exact = kept + change;
      high[i] = AsStored(exact, values);
      rests[i] =
          kWeights == WeightFormat::kMaster ? exact : Rounded(exact - high[i]);
      if (kWeights != WeightFormat::kFp32 && tallied) {
        Tally(change, Joined<kWeights>(high[i], rests[i]) - kept,
              high[i] - seen, sums);
      }
    }

    stretch.Store(zeros, gradients);
    stretch.Store(high, values);
    if constexpr (kHasRest) stretch.Store(rests, rest);
    stretch.Store(first, firsts);
    stretch.Store(second, seconds);
    if constexpr (kHasLow) stretch.Store(lows, second_low);
  };
  constexpr bool kDealt =
      std::is_same_v<Value, Bf16> || std::is_same_v<Moment, Bf16>;
  int64_t at = 0;
  for (; at + 2 * kLanes <= range.size; at += 2 * kLanes) {
    update(Stretch<true, kDealt>{at, 2 * kLanes});
  }
  if (at < range.size) update(Stretch<false, kDealt>{at, range.size - at});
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
