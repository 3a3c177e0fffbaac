#ifndef RANKFOLD_KERNELS_TWO_PART_H_
#define RANKFOLD_KERNELS_TWO_PART_H_

#include <ATen/core/Tensor.h>

// COLLAGE's arithmetic (arXiv 2405.03637) on BF16 tensors, entry by entry.
// "Exact" means that the two parts add up to the true result, barring overflow
// and underflow.
namespace rankfold {

// Stands for high + low, which has about 16 significant bits.
struct TwoPart {
  at::Tensor high, low;

  // In FP32.
  at::Tensor Sum() const { return high.to(at::kFloat).add_(low); }
};

// `x` is FP32 or FP64.
TwoPart Split(const at::Tensor& x);

// Exact if |a| >= |b|, or a is 0.
TwoPart Fast2Sum(const at::Tensor& a, const at::Tensor& b);
// Exact in either order.
TwoPart TwoSum(const at::Tensor& a, const at::Tensor& b);
// Exact. The paper's TwoProdFMA.
TwoPart TwoProduct(const at::Tensor& a, const at::Tensor& b);

// a + b
TwoPart Grow(const TwoPart& a, const at::Tensor& b);
// a * b
TwoPart Scaling(const TwoPart& a, const at::Tensor& b);
TwoPart Mul(const TwoPart& a, const TwoPart& b);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_TWO_PART_H_
