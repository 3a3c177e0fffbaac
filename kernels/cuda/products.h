#ifndef RANKFOLD_KERNELS_CUDA_PRODUCTS_H_
#define RANKFOLD_KERNELS_CUDA_PRODUCTS_H_

#include "kernels/cuda/cuda_passes.h"

// Products of whole matrices in device memory.

namespace rankfold::fused::cuda {

// c = a * b, plus `bias` in every row if it is given.
void Multiply(const Runtime& runtime, ConstMatrix a, ConstMatrix b, Matrix c,
              const float* bias = nullptr);

// c = a * transpose(b), or c += that.
void MultiplyByTransposed(const Runtime& runtime, ConstMatrix a, ConstMatrix b,
                          Matrix c, bool add = false);

// c = transpose(a) * b, where both have a row for each token.
void SumOverTokens(const Runtime& runtime, ConstMatrix a, ConstMatrix b,
                   Matrix c);

// Sets the one row of `sums`.
void SumRows(const Runtime& runtime, ConstMatrix a, Matrix sums);

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_PRODUCTS_H_
