#ifndef RANKFOLD_KERNELS_CUDA_BLOCK_REDUCE_H_
#define RANKFOLD_KERNELS_CUDA_BLOCK_REDUCE_H_

#include "kernels/cuda/launch.h"

// Every thread of the block must call these. The kernel's shared memory is
// their ReduceMemory.

namespace rankfold::fused::cuda {

template <int kThreads>
using ReduceMemory = float[kThreads / kWarp];

template <int kThreads>
__device__ const ReduceMemory<kThreads>& OfEachWarp(float own) {
  auto& all = Shared<ReduceMemory<kThreads>>();
  __syncthreads();
  if (Lane() == 0) all[Warp()] = own;
  __syncthreads();
  return all;
}

template <int kThreads>
__device__ float BlockMax(float value) {
  for (const float other : OfEachWarp<kThreads>(LaneMax(value))) {
    value = fmaxf(value, other);
  }
  return value;
}

template <int kThreads>
__device__ float BlockSum(float value) {
  float sum = 0;
  for (const float other : OfEachWarp<kThreads>(LaneSum(value))) sum += other;
  return sum;
}

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_BLOCK_REDUCE_H_
