#ifndef RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_
#define RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_

// Stands in for the part of CUDA's header that the kernels use.

#include <math.h>

#include <cstring>

#include "tests/host_cuda/host_cuda.h"

// NOLINTBEGIN(*-identifier*,google-explicit-constructor): CUDA's own names.

#define __global__
#define __device__
#define __grid_constant__

inline const host_cuda::Index& threadIdx = host_cuda::thread_index;
inline const host_cuda::Index& blockIdx = host_cuda::block_index;

struct dim3 : host_cuda::Index {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : Index{x, y, z} {}
};

using cudaStream_t = void*;
using cudaError_t = int;
inline constexpr cudaError_t cudaSuccess = 0;
inline const char* cudaGetErrorString(cudaError_t) { return "an error"; }

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config,
                               void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  host_cuda::RunGrid(config->gridDim, config->blockDim.x,
                     [&] { kernel(arguments...); });
  return cudaSuccess;
}

inline cudaError_t cudaMemset2DAsync(void* data, size_t pitch, int value,
                                     size_t width, size_t height,
                                     cudaStream_t) {
  host_cuda::Require(width <= pitch, "a row is wider than its pitch");
  for (size_t row = 0; row < height; ++row) {
    std::memset(static_cast<char*>(data) + row * pitch, value, width);
  }
  return cudaSuccess;
}

inline void __syncthreads() { host_cuda::SyncBlock(); }

// Threads take turns, so a plain addition is atomic.
inline void atomicAdd(float* sum, float value) { *sum += value; }
inline void atomicAdd(double* sum, double value) { *sum += value; }

inline float __shfl_xor_sync(unsigned mask, float value, unsigned distance) {
  host_cuda::Require(mask == 0xFFFFFFFF, "only whole warps shuffle");
  const unsigned lane = threadIdx.x % host_cuda::kWarp;
  host_cuda::WarpMailbox()[lane] = value;
  host_cuda::SyncWarp();
  value = host_cuda::WarpMailbox()[lane ^ distance];
  host_cuda::SyncWarp();
  return value;
}

// NOLINTEND(*-identifier*,google-explicit-constructor)

#endif  // RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_
