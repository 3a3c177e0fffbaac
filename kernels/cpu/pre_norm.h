// The passes of a factorised LLaMA block. Only its input and output are wide.

#ifndef RANKFOLD_KERNELS_CPU_PRE_NORM_H_
#define RANKFOLD_KERNELS_CPU_PRE_NORM_H_

#include <cstdint>

#include "kernels/pass_arguments.h"

namespace rankfold::fused::cpu {

// norm(x) * a
struct NormedProjection {
  ConstMatrix x;
  NormWeights norm;
  ConstMatrix a;
};

struct NormedProjectionGradients {
  // That of `norm` is one row.
  Matrix x, norm, a;
};

void Forward(const NormedProjection& layer, Matrix thin);
// The gradient of x includes `residual_gradient`.
void Backward(const NormedProjection& layer, ConstMatrix thin_gradient,
              ConstMatrix residual_gradient,
              const NormedProjectionGradients& gradients);

// residual + thin * b
struct ResidualExpansion {
  ConstMatrix thin, b, residual;
};

void Forward(const ResidualExpansion& layer, Matrix output);
void Backward(const ResidualExpansion& layer, ConstMatrix output_gradient,
              Matrix thin_gradient, Matrix b_gradient);

// `thin` has the inputs of `query`, `key` and `value` side by side.
template <typename T>
struct RotaryFactors {
  MatrixView<T> thin, query, key, value, output;
};

// attention(rotate(query), rotate(key), value) * output. Queries, keys, values
// and their context exist for one head of one row at a time.
struct RotaryAttention {
  RotaryFactors<const float> factors;
  // As wide as a head.
  ConstMatrix cos_sin;
  RowLayout layout;
  TokenDropout dropout;
  bool causal;
};

// These add to the result and to the gradient of `thin`.
void Forward(const RotaryAttention& layer, Matrix output);
void Backward(const RotaryAttention& layer, ConstMatrix output_gradient,
              const RotaryFactors<float>& gradients);

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_PRE_NORM_H_
