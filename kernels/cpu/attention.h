#ifndef RANKFOLD_KERNELS_CPU_ATTENTION_H_
#define RANKFOLD_KERNELS_CPU_ATTENTION_H_

#include <cstdint>

#include "kernels/cpu/key_set.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::cpu {

// Ordinary multi-head attention over packed rows. Results for padding tokens
// are left as they were.
struct Attention {
  ConstMatrix queries, keys, values;
  int64_t heads;
  RowLayout layout;
  TokenDropout dropout;
  // (heads, queries). Forward writes these for Backward.
  Matrix log_sums;
};

struct AttentionGradients {
  Matrix queries, keys, values;
};

void Forward(const Attention& layer, Matrix output);
void Backward(const Attention& layer, ConstMatrix output_gradient,
              const AttentionGradients& gradients);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_ATTENTION_H_
