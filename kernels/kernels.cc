#include "kernels/kernels.h"

#include <ATen/TensorOperators.h>

namespace rankfold {

at::Tensor AddResidual(const at::Tensor& y, const at::Tensor& residual) {
  const at::Tensor stream = Widened(residual);
  return y.dtype() == stream.dtype() ? y.add_(stream) : y + stream;
}

at::Tensor Kernels::RotarySublayer(const at::Tensor& x,
                                   const AttentionFactors& factors,
                                   const Norm& norm, const at::Tensor& cos_sin,
                                   const AttentionLayout& layout,
                                   const Dropout& dropout) const {
  const at::Tensor h = RmsNorm(x, norm.weight, norm.epsilon);
  const at::Tensor queries = Rotate(Apply(factors.query, h), cos_sin);
  const at::Tensor keys = Rotate(Apply(factors.key, h), cos_sin);
  return AddResidual(
      Apply(factors.output,
            Attention(queries, keys, Apply(factors.value, h), layout, dropout)),
      x);
}

at::Tensor Kernels::GatedSublayer(const at::Tensor& x, const LowRank& gate,
                                  const LowRank& up, const LowRank& down,
                                  const Norm& norm) const {
  return AddResidual(
      GatedFeedForward(RmsNorm(x, norm.weight, norm.epsilon), gate, up, down),
      x);
}

}  // namespace rankfold
