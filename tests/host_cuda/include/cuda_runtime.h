#ifndef RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_
#define RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_

// Stands in for the part of CUDA's header that the kernels use.

#include <math.h>

#include <cstring>
#include <utility>

#include "tests/host_cuda/host_cuda.h"

// NOLINTBEGIN(*-identifier*,google-explicit-constructor): CUDA's own names.

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)

inline const host_cuda::Index& threadIdx = host_cuda::thread_index;
inline const host_cuda::Index& blockIdx = host_cuda::block_index;
inline const host_cuda::Index& gridDim = host_cuda::grid_size;

struct dim3 : host_cuda::Index {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1)
      : Index{x, y, z} {}
};

using cudaStream_t = void*;
using cudaError_t = int;
inline constexpr cudaError_t cudaSuccess = 0;
inline const char* cudaGetErrorString(cudaError_t) { return "an error"; }

inline constexpr int cudaFuncAttributeMaxDynamicSharedMemorySize = 8;

template <typename Kernel>
inline size_t most_shared_bytes = 48 << 10;

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, int, int bytes) {
  most_shared_bytes<Kernel> = bytes;
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel* kernel,
                               const Arguments&... arguments) {
  host_cuda::Require(config->dynamicSmemBytes <= most_shared_bytes<Kernel>,
                     "more shared memory than the kernel may have");
  host_cuda::RunGrid(config->gridDim, config->blockDim.x,
                     config->dynamicSmemBytes, [&] { kernel(arguments...); });
  return cudaSuccess;
}

inline void __syncthreads() { host_cuda::SyncBlock(); }
inline void __syncwarp() { host_cuda::SyncWarp(); }
inline void __threadfence() {}

// Threads take turns, so a plain addition is atomic.
template <typename T>
T atomicAdd(T* sum, T value) {
  return std::exchange(*sum, *sum + value);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  host_cuda::Require(mask == 0xFFFFFFFF, "only whole warps shuffle");
  host_cuda::Message own{};
  std::memcpy(own.words, &value, sizeof(T));
  std::memcpy(&value,
              host_cuda::Exchange(own)[host_cuda::Lane() ^ distance].words,
              sizeof(T));
  return value;
}

inline float __uint_as_float(unsigned bits) {
  return __builtin_bit_cast(float, bits);
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// NOLINTEND(*-identifier*,google-explicit-constructor)

#endif  // RANKFOLD_TESTS_HOST_CUDA_INCLUDE_CUDA_RUNTIME_H_
