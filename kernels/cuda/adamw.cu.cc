#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/block_reduce.h"
#include "kernels/cuda/numbers.h"

namespace rankfold::fused::cuda {
namespace {

// A block encodes one group of FP8 moments at a time.
constexpr int kThreads = kFp8Group;

// Enough to fill a GPU. More would only queue up to add their sums.
constexpr int kBlocksForEachSm = 16;

struct Constants {
  // 1 - beta, and log(beta). FP32 cannot hold beta itself closely enough.
  float first_blend, second_blend, first_log, second_log;
  float epsilon, weight_decay;
};

__device__ float Rounded(float value) { return Low(ptx::PackBf16(value, 0)); }

template <bool kWide>
using Stored = std::conditional_t<kWide, float, Bf16>;

template <bool kWide>
__device__ float Load(const void* data, int64_t i) {
  return Read(static_cast<const Stored<kWide>*>(data) + i);
}

// Returns what it stored.
template <bool kWide>
__device__ float Store(float value, void* data, int64_t i) {
  Write(value, static_cast<Stored<kWide>*>(data) + i);
  return kWide ? value : Rounded(value);
}

// E4M3's codes under 8 are multiples of kFp8Least. The others are the top bits
// of an FP32 number, with this taken from the exponent.
constexpr uint32_t kRebias = (127 - 7) << 3;

__device__ float DecodeFp8(uint8_t code, const float* range) {
  const uint32_t level = code & 0x7FU;
  const float stored = level < 8
                           ? static_cast<float>(level) * kFp8Least
                           : std::bit_cast<float>((level + kRebias) << 20);
  const float size =
      powf(stored / kFp8Most, 1 / fmaxf(range[1], kFp8LeastPower)) * range[0];
  return code == level ? size : -size;
}

// Every thread of the block must call this, with 0 if it has no entry.
__device__ uint8_t EncodeFp8(float value, float* range) {
  const float size = fabsf(value);
  const float largest = fmaxf(BlockMax<kThreads>(size), FLT_MIN);
  const float least = -BlockMax<kThreads>(size == 0 ? -largest : -size);
  const float power =
      fminf(fmaxf(kFp8LogRange / logf(largest / least), kFp8LeastPower),
            kFp8MostPower);
  if (Thread() == 0) {
    range[0] = largest;
    range[1] = power;
  }
  if (size == 0) return 0;
  const float stored = fmaxf(powf(size / largest, power) * kFp8Most, kFp8Least);
  const auto bits = std::bit_cast<uint32_t>(stored);
  const uint32_t level =
      stored < 8 * kFp8Least
          ? static_cast<uint32_t>(rintf(stored / kFp8Least))
          : ((bits + (bits >> 20 & 1) + 0x7FFFF) >> 20) - kRebias;
  return static_cast<uint8_t>(value < 0 ? level | 0x80 : level);
}

struct Moments {
  float first, second;
};

// Every thread of the block must call this.
template <MomentFormat kFormat>
__device__ Moments Blend(const AdamSpan& span, int64_t i, float gradient,
                         const Constants& c) {
  constexpr bool kWide = kFormat == MomentFormat::kFp32;
  constexpr bool kFp8 = kFormat == MomentFormat::kFp8;
  const bool inside = i < span.size;
  auto* first_codes = static_cast<uint8_t*>(span.first_moments);
  auto* second_codes = static_cast<uint8_t*>(span.second_moments);
  float* ranges = kFp8 ? span.ranges + i / kFp8Group * kFp8Ranges : nullptr;
  Moments m{0, 0};
  if (inside && kFp8) {
    m = {DecodeFp8(first_codes[i], ranges),
         DecodeFp8(second_codes[i], ranges + 2)};
  } else if (inside) {
    m = {Load<kWide>(span.first_moments, i),
         Load<kWide>(span.second_moments, i)};
    if (kFormat == MomentFormat::kTwoPart) {
      m.second += Load<false>(span.second_low, i);
    }
  }
  m.first += (gradient - m.first) * c.first_blend;
  m.second = kFormat == MomentFormat::kBf16
                 ? Rounded(m.second - m.second * c.second_blend) +
                       gradient * gradient * c.second_blend
                 : m.second + (gradient * gradient - m.second) * c.second_blend;
  if (kFp8) {
    const uint8_t first = EncodeFp8(m.first, ranges);
    const uint8_t second = EncodeFp8(m.second, ranges + 2);
    if (inside) first_codes[i] = first;
    if (inside) second_codes[i] = second;
  } else if (inside) {
    Store<kWide>(m.first, span.first_moments, i);
    const float high = Store<kWide>(m.second, span.second_moments, i);
    if (kFormat == MomentFormat::kTwoPart) {
      Store<false>(m.second - high, span.second_low, i);
    }
  }
  return m;
}

// The rate and the step are read from device memory, so a graph can replay
// this.
template <WeightFormat kWeights, MomentFormat kMoments>
__global__ void AdamUpdate(AdamSpan span, const float* controls, Constants c,
                           int64_t stride) {
  constexpr bool kWide = kWeights == WeightFormat::kFp32;
  constexpr bool kMaster = kWeights == WeightFormat::kMaster;
  constexpr bool kLow = kWeights == WeightFormat::kTwoPart;
  const float step_size = controls[0] / -expm1f(controls[1] * c.first_log);
  const float correction = 1 / -expm1f(controls[1] * c.second_log);
  const float decay = controls[0] * c.weight_decay;
  float sums[kDescentSums] = {};
  for (int64_t i = int64_t{BlockX()} * kThreads + Thread();
       i - Thread() < span.size; i += stride) {
    float seen = 0;
    float kept = 0;
    float gradient = 0;
    if (i < span.size) {
      seen = Load<kWide>(span.values, i);
      kept = kMaster ? Load<true>(span.rest, i)
                     : seen + (kLow ? Load<false>(span.rest, i) : 0);
      gradient = Load<kWide>(span.gradients, i) * controls[2] +
                 kept * controls[3] + (span.pull == nullptr ? 0 : span.pull[i]);
    }
    const Moments m = Blend<kMoments>(span, i, gradient, c);
    if (i >= span.size) break;
    // Not before the moments are read, which would then have to wait.
    Store<kWide>(0, span.gradients, i);
    const float change =
        -step_size * m.first / (sqrtf(m.second * correction) + c.epsilon) -
        kept * decay;
    const float exact = kept + change;
    const float now_seen = Store<kWide>(exact, span.values, i);
    const float now_kept =
        kMaster ? Store<true>(exact, span.rest, i)
                : now_seen +
                      (kLow ? Store<false>(exact - now_seen, span.rest, i) : 0);
    if (kWide || change == 0) continue;
    sums[kIntendedSquares] += change * change;
    sums[kKeptProducts] += change * (now_kept - kept);
    sums[kSeenProducts] += change * (now_seen - seen);
    sums[kMoving] += 1;
    sums[kNotKept] += now_kept == kept ? 1.0F : 0.0F;
    sums[kNotSeen] += now_seen == seen ? 1.0F : 0.0F;
  }
  if (kWide) return;
  // One atomic instruction adds them all.
  double own = 0;
#pragma unroll
  for (int k = 0; k < kDescentSums; ++k) {
    const float sum = BlockSum<kThreads>(sums[k]);
    if (Thread() == k) own = sum;
  }
  if (Thread() < kDescentSums) atomicAdd(span.descent + Thread(), own);
}

}  // namespace

void AdamW(const Queue& queue, const AdamSpan& span, const AdamRule& rule) {
  const auto narrow = [](double x) { return static_cast<float>(x); };
  const Constants constants{
      narrow(1 - rule.beta1),       narrow(1 - rule.beta2),
      narrow(std::log(rule.beta1)), narrow(std::log(rule.beta2)),
      narrow(rule.epsilon),         narrow(rule.weight_decay)};
  // A thread takes four entries at least, which shares out its constants.
  const int blocks = Least(Tiles(span.size, int64_t{4} * kThreads),
                           kBlocksForEachSm * queue.multiprocessors);
  // Of an entry's weight and gradient, and of its moments, by their formats.
  constexpr int64_t kWeightBytes[] = {8, 4, 6, 8};
  constexpr int64_t kMomentBytes[] = {8, 4, 6, 2};
  const Cost cost{0, 2 * span.size *
                         (kWeightBytes[static_cast<int>(span.weight_format)] +
                          kMomentBytes[static_cast<int>(span.moment_format)])};
  WithFormats(span, [&](auto weights, auto moments) {
    Launch<AdamUpdate<decltype(weights)::value, decltype(moments)::value>>(
        queue, {dim3(blocks), kThreads, sizeof(ReduceMemory<kThreads>)}, cost,
        span, rule.controls, constants, int64_t{blocks} * kThreads);
  });
}

}  // namespace rankfold::fused::cuda
