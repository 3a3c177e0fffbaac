#include "kernels/two_part.h"

#include <ATen/TensorOperators.h>

// Each operator stores BF16, so no compiler can merge two roundings.
namespace rankfold {

using at::Tensor;

TwoPart Split(const Tensor& x) {
  const Tensor high = x.to(at::kBFloat16);
  return {high, (x - high.to(x.dtype())).to(at::kBFloat16)};
}

TwoPart Fast2Sum(const Tensor& a, const Tensor& b) {
  const Tensor sum = a + b;
  return {sum, b - (sum - a)};
}

TwoPart TwoSum(const Tensor& a, const Tensor& b) {
  const Tensor sum = a + b;
  const Tensor b_taken = sum - a;
  return {sum, (a - (sum - b_taken)) + (b - b_taken)};
}

// FP32 holds the product of two BF16 numbers exactly.
TwoPart TwoProduct(const Tensor& a, const Tensor& b) {
  return Split(a.to(at::kFloat) * b.to(at::kFloat));
}

TwoPart Grow(const TwoPart& a, const Tensor& b) {
  // Not the paper's Fast2Sum, because an update can exceed a weight near 0.
  const TwoPart sum = TwoSum(a.high, b);
  return Fast2Sum(sum.high, a.low + sum.low);
}

TwoPart Scaling(const TwoPart& a, const Tensor& b) {
  const TwoPart product = TwoProduct(a.high, b);
  return Fast2Sum(product.high, a.low * b + product.low);
}

TwoPart Mul(const TwoPart& a, const TwoPart& b) {
  const TwoPart product = TwoProduct(a.high, b.high);
  return Fast2Sum(product.high,
                  product.low + (a.high * b.low + a.low * b.high));
}

}  // namespace rankfold
