// Arithmetic outside autograd. Inside a StepFormats it may take the fused
// kernels' loops, and elsewhere it is LibTorch's.

#ifndef RANKFOLD_KERNELS_PRODUCTS_H_
#define RANKFOLD_KERNELS_PRODUCTS_H_

#include <ATen/core/Tensor.h>

namespace rankfold {

// a * b, and sum += a * b.
at::Tensor Product(const at::Tensor& a, const at::Tensor& b);
void AddProduct(const at::Tensor& a, const at::Tensor& b,
                const at::Tensor& sum);

// sums[i] += terms[i], where no two sums share memory.
void AddEach(at::TensorList terms, at::TensorList sums);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_PRODUCTS_H_
