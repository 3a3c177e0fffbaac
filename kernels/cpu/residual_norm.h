#ifndef RANKFOLD_KERNELS_CPU_RESIDUAL_NORM_H_
#define RANKFOLD_KERNELS_CPU_RESIDUAL_NORM_H_

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::cpu {

// norm(residual + dropout(input * b + bias)). The backward pass computes the
// sum again, so nothing wide is kept but the residual.
struct ResidualNorm {
  ConstMatrix input;
  ConstMatrix b;
  // If this is null, `input` is wide already and `b` is not used.
  const float* bias;
  ConstMatrix residual;
  NormWeights norm;
  TokenDropout dropout;
};

struct ResidualNormGradients {
  Matrix input, b, bias, residual;
  // Two rows: the weight's and the bias's.
  Matrix norm;
};

void Forward(const ResidualNorm& layer, Matrix output);
void Backward(const ResidualNorm& layer, ConstMatrix output_gradient,
              const ResidualNormGradients& gradients);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_RESIDUAL_NORM_H_
