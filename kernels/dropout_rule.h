#ifndef RANKFOLD_KERNELS_DROPOUT_RULE_H_
#define RANKFOLD_KERNELS_DROPOUT_RULE_H_

#include <cstdint>

// Dropout masks are never stored. Element e of a token is kept if
//   Mix32(StreamSeed(seed, site, head) + e * kElementStride) >> 8
// is at least DropThreshold(probability), so any pass can draw the mask again.

namespace rankfold {

inline constexpr uint32_t kMixFirst = 0x7FEB352D;
inline constexpr uint32_t kMixSecond = 0x846CA68B;
inline constexpr uint32_t kElementStride = 0x9E3779B9;

// The constants are those of Chris Wellons's lowbias32.
constexpr uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * kMixFirst;
  x = (x ^ (x >> 15)) * kMixSecond;
  return x ^ (x >> 16);
}

constexpr uint32_t StreamSalt(int64_t site, int64_t head) {
  return Mix32(static_cast<uint32_t>(((site + 1) << 16) + head));
}

constexpr uint32_t StreamSeed(int64_t seed, int64_t site, int64_t head) {
  return Mix32(static_cast<uint32_t>(seed) ^ StreamSalt(site, head));
}

constexpr int32_t DropThreshold(double probability) {
  return static_cast<int32_t>(probability * (1 << 24));
}

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_DROPOUT_RULE_H_
