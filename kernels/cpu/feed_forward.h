#ifndef RANKFOLD_KERNELS_CPU_FEED_FORWARD_H_
#define RANKFOLD_KERNELS_CPU_FEED_FORWARD_H_

#include "kernels/cpu/matrix.h"

namespace rankfold::cpu {

// gelu(input * up + bias) * down, where `input` and the result are thin. The
// hidden units exist only a tile at a time, in both directions.
struct FeedForward {
  ConstMatrix input;
  ConstMatrix up;
  const float* bias;
  ConstMatrix down;
};

struct FeedForwardGradients {
  Matrix input, up, bias, down;
};

void Forward(const FeedForward& layer, Matrix output);
void Backward(const FeedForward& layer, ConstMatrix output_gradient,
              const FeedForwardGradients& gradients);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_FEED_FORWARD_H_
