#ifndef RANKFOLD_KERNELS_CUDA_MASK_H_
#define RANKFOLD_KERNELS_CUDA_MASK_H_

#include <cstdint>

#include "kernels/cuda/launch.h"
#include "kernels/dropout_rule.h"

namespace rankfold::fused::cuda {

// See dropout_rule.h.
class Mask {
 public:
  explicit Mask(const TokenDropout& dropout)
      : seeds_(dropout.seeds),
        site_(dropout.site),
        least_(static_cast<uint32_t>(DropThreshold(dropout.probability)) << 8),
        scale_(static_cast<float>(1 / (1 - dropout.probability))) {}

  __device__ bool drops() const { return least_ > 0; }
  __device__ float scale() const { return scale_; }

  // In two steps, so that other loads need not wait for this one.
  __device__ int64_t TokenSeed(int token) const {
    return drops() ? seeds_[token] : 0;
  }
  __device__ uint32_t Stream(int64_t token_seed, int head = 0) const {
    return StreamSeed(token_seed, site_, head);
  }
  __device__ uint32_t Seed(int token) const { return Stream(TokenSeed(token)); }

  // Mix32's last step changes only the low half, which decides only where the
  // high half is that of `least_`. So that constant can stand in for it.
  __device__ bool Keeps(uint32_t seed, int element) const {
    uint32_t x = seed + static_cast<uint32_t>(element) * kElementStride;
    x = (x ^ (x >> 16)) * kMixFirst;
    x = (x ^ (x >> 15)) * kMixSecond;
    return (x ^ (least_ >> 16)) >= least_;
  }

  __device__ float Apply(float value, uint32_t seed, int element) const {
    if (!drops()) return value;
    return Keeps(seed, element) ? value * scale_ : 0;
  }

 private:
  const int64_t* seeds_;
  int64_t site_;
  uint32_t least_;
  float scale_;
};

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_MASK_H_
