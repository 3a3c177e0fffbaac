#ifndef RANKFOLD_KERNELS_GPU_LIMITS_H_
#define RANKFOLD_KERNELS_GPU_LIMITS_H_

#include <cstdint>

// The shapes that the CUDA kernels take. Others run on LibTorch's operators.

namespace rankfold {

// A layer norm holds whole rows in registers or shared memory.
inline constexpr int kMostNormWidth = 1024;
// A thin matrix has 32 or 64 columns. The last is all ones, so that a bias is
// one more row of a factor.
inline constexpr int kMostGpuRank = 63;
inline constexpr int kMostRotaryHeadWidth = 64;

// Rows are copied 16 bytes at a time.
constexpr bool FitsGpuKernels(int64_t width, bool layer_norm, int64_t rank) {
  return width % 8 == 0 && (!layer_norm || width <= kMostNormWidth) &&
         rank <= kMostGpuRank;
}

// The logits that a GPU's loss forms at once.
inline constexpr int64_t kMostGpuLogits = 1 << 25;

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GPU_LIMITS_H_
