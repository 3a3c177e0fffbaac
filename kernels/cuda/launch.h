#ifndef RANKFOLD_KERNELS_CUDA_LAUNCH_H_
#define RANKFOLD_KERNELS_CUDA_LAUNCH_H_

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/dropout_rule.h"

// What every CUDA source shares. They use no <<<...>>> and no inline PTX, so
// that the tests can compile the same files for the host.

namespace rankfold::fused::cuda {

inline constexpr int kWarp = 32;
// Every kernel runs in blocks of this size.
inline constexpr int kThreads = 4 * kWarp;

// The block's shared memory. A kernel asks for one type, which holds all of it.
template <typename T>
__device__ T& Shared() {
#ifdef __CUDACC__
  __shared__ T storage;
  return storage;
#else
  return *static_cast<T*>(host_cuda::SharedMemory(sizeof(T)));
#endif
}

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }

// For kernels with one thread for each item.
__device__ inline int64_t Item() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

// Tile number `index` of [0, size).
__device__ inline Range TileOf(int64_t index, int64_t tile, int64_t size) {
  const int64_t left = size - index * tile;
  return {index * tile, left < tile ? left : tile};
}

__device__ inline float WarpSum(float value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xFFFFFFFF, value, distance);
  }
  return value;
}

// See dropout_rule.h.
class Mask {
 public:
  explicit Mask(const TokenDropout& dropout)
      : seeds_(dropout.seeds),
        site_(dropout.site),
        threshold_(DropThreshold(dropout.probability)),
        scale_(static_cast<float>(1 / (1 - dropout.probability))) {}

  __device__ uint32_t Seed(int64_t token, int64_t head = 0) const {
    return StreamSeed(seeds_[token], site_, head);
  }
  __device__ bool Keeps(uint32_t seed, int64_t element) const {
    const uint32_t bits =
        Mix32(seed + static_cast<uint32_t>(element) * kElementStride);
    return static_cast<int32_t>(bits >> 8) >= threshold_;
  }
  __device__ float Apply(float value, uint32_t seed, int64_t element) const {
    return Keeps(seed, element) ? value * scale_ : 0;
  }
  __device__ float scale() const { return scale_; }

 private:
  const int64_t* seeds_;
  int64_t site_;
  int32_t threshold_;
  float scale_;
};

inline unsigned Blocks(int64_t size, int64_t each) {
  return static_cast<unsigned>((size + each - 1) / each);
}

inline void Check(cudaError_t result) {
  if (result == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

// An empty grid does nothing.
template <typename... Parameters>
void Launch(const Runtime& runtime, void (*kernel)(Parameters...), dim3 grid,
            std::type_identity_t<Parameters>... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(runtime.stream());
  Check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

inline void Zero(const Runtime& runtime, Matrix matrix) {
  if (matrix.rows == 0 || matrix.columns == 0) return;
  Check(cudaMemset2DAsync(matrix.data, matrix.stride * sizeof(float), 0,
                          matrix.columns * sizeof(float), matrix.rows,
                          static_cast<cudaStream_t>(runtime.stream())));
}

// Calls visit with a value of the type in which operands are staged.
template <typename Visit>
void WithOperandType(const Runtime& runtime, const Visit& visit) {
  if (runtime.operands == Operands::kBf16) {
    visit(__nv_bfloat16());
  } else {
    visit(0.0F);
  }
}

// Uninitialised device memory for the length of a pass.
struct Scratch {
  Scratch(const Runtime& runtime, int64_t rows, int64_t columns)
      : memory(runtime.allocate(rows * columns)),
        view{memory.get(), rows, columns, columns} {}

  std::shared_ptr<float> memory;
  Matrix view;
};

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_LAUNCH_H_
