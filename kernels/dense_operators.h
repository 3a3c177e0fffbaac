#ifndef RANKFOLD_KERNELS_DENSE_OPERATORS_H_
#define RANKFOLD_KERNELS_DENSE_OPERATORS_H_

#include <ATen/core/Tensor.h>

// The differentiable operators between the fused kernels. Inside a StepFormats
// they follow it, and elsewhere they are LibTorch's.

namespace rankfold {

// x * transpose(weight) + bias. It keeps `x` only if `weight` is trained, and
// no wider copy of a BF16 weight. If `weight` is a leaf with a gradient buffer,
// it adds to that and allocates no other. The bias may be undefined.
at::Tensor DenseProduct(const at::Tensor& x, const at::Tensor& weight,
                        const at::Tensor& bias);

// The same for the weight `weight + up * down`. Unless `down` is trained, it
// keeps only the thin product of `x` and `down`. A gradient of `weight` serves
// only to choose a subspace, so for that `x` is kept in FP8.
at::Tensor LowRankChangedProduct(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, const at::Tensor& up,
                                 const at::Tensor& down);

// x * factor + bias, for FP32 factors.
at::Tensor FactorProduct(const at::Tensor& x, const at::Tensor& factor,
                         const at::Tensor& bias = {});

at::Tensor Gelu(const at::Tensor& x);

// silu(gate) * up
at::Tensor Gate(const at::Tensor& gate, const at::Tensor& up);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_DENSE_OPERATORS_H_
