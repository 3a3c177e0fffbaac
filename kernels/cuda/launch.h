#ifndef RANKFOLD_KERNELS_CUDA_LAUNCH_H_
#define RANKFOLD_KERNELS_CUDA_LAUNCH_H_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/cuda/ptx.h"

// What every CUDA source shares. They use no <<<...>>>, so that the tests can
// compile the same files for the host.

namespace rankfold::fused::cuda {

inline constexpr int kWarp = 32;
// The least that a supported card gives a block.
inline constexpr int kMostSharedBytes = 99 << 10;

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int Warp() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ inline int BlockX() { return static_cast<int>(blockIdx.x); }
__device__ inline int BlockY() { return static_cast<int>(blockIdx.y); }
__device__ inline int BlockZ() { return static_cast<int>(blockIdx.z); }

template <typename Memory>
__device__ Memory& Shared() {
  static_assert(sizeof(Memory) <= kMostSharedBytes);
  return *static_cast<Memory*>(ptx::SharedMemory());
}

constexpr int Tiles(int64_t size, int64_t tile) {
  return static_cast<int>((size + tile - 1) / tile);
}

constexpr int Least(int a, int b) { return a < b ? a : b; }

// Where part `index` of `parts` nearly equal ones begins.
__device__ inline int ShareBegin(int index, unsigned parts, int size) {
  return static_cast<int>(static_cast<unsigned>(index) * size / parts);
}

// Over each `kLanes` neighbours.
template <int kLanes = kWarp>
__device__ float LaneSum(float value) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xFFFFFFFF, value, distance);
  }
  return value;
}

template <int kLanes = kWarp>
__device__ float LaneMax(float value) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  }
  return value;
}

inline void Check(cudaError_t result) {
  if (result == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

struct Grid {
  dim3 blocks;
  int threads;
  size_t shared_bytes = 0;
};

// An empty grid does nothing.
template <auto kKernel, typename... Arguments>
void Launch(const Queue& queue, const Grid& grid, Cost cost,
            const Arguments&... arguments) {
  const int64_t blocks = int64_t{grid.blocks.x} * grid.blocks.y * grid.blocks.z;
  if (blocks == 0) return;
  if (queue.dry_run != nullptr) {
    queue.dry_run->push_back({__PRETTY_FUNCTION__, blocks, grid.threads,
                              static_cast<int64_t>(grid.shared_bytes), cost});
    return;
  }
  if (grid.shared_bytes > 48 << 10) {
    Check(cudaFuncSetAttribute(kKernel,
                               cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kMostSharedBytes));
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(queue.stream);
  Check(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

// Both call `visit` with the format as template arguments.
template <typename Visit>
void WithType(bool bf16, const Visit& visit) {
  if (bf16) {
    visit.template operator()<Bf16>();
  } else {
    visit.template operator()<float>();
  }
}

template <typename Visit>
void WithFormat(Format format, const Visit& visit) {
  WithType(format.bf16, [&]<typename T>() {
    if (format.rank == 32) {
      visit.template operator()<T, 32>();
    } else {
      visit.template operator()<T, 64>();
    }
  });
}

inline int64_t Entries(Activations x) { return int64_t{x.rows} * x.columns; }
inline int64_t BytesEach(bool bf16) { return bf16 ? 2 : 4; }

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_LAUNCH_H_
