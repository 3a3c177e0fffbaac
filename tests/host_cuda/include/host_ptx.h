#ifndef RANKFOLD_TESTS_HOST_CUDA_INCLUDE_HOST_PTX_H_
#define RANKFOLD_TESTS_HOST_CUDA_INCLUDE_HOST_PTX_H_

// Stands in for kernels/cuda/ptx.h, with the PTX manual's layouts. In an 8 x 8
// matrix, lane l has entries 2 * (l % 4) and the next of row l / 4.

#include <cmath>
#include <cstdint>

#include "tests/host_cuda/host_cuda.h"

namespace rankfold::ptx {

using host_cuda::CommitCopies;
using host_cuda::CopyAsync;
using host_cuda::SharedMemory;

void Mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void LoadMatrices(uint32_t (&to)[4], const void* row, bool transposed);
uint32_t TransposeMatrix(uint32_t pair);
uint32_t PackBf16(float low, float high);
void AtomicAdd4(float* sums, float a, float b, float c, float d);
float Tanh(float x);

template <bool kTransposed>
void LoadMatrices(uint32_t (&to)[4], const void* row) {
  LoadMatrices(to, row, kTransposed);
}

template <int kPending>
void WaitForCopies() {
  host_cuda::WaitForCopies(kPending);
}

inline float Exp2(float x) { return std::exp2(x); }
inline float Reciprocal(float x) { return 1 / x; }

}  // namespace rankfold::ptx

#endif  // RANKFOLD_TESTS_HOST_CUDA_INCLUDE_HOST_PTX_H_
