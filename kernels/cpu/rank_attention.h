#ifndef RANKFOLD_KERNELS_CPU_RANK_ATTENTION_H_
#define RANKFOLD_KERNELS_CPU_RANK_ATTENTION_H_

#include <cstdint>

#include "kernels/cpu/key_set.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::cpu {

// Attention in rank space. `queries`, `keys`, `values` and the output are thin.
// All heads share the keys and values, so a token's heads are just more queries
// to one set of keys. Results for padding tokens are left as they were.
struct RankAttention {
  ConstMatrix queries, keys, values;
  // (query rank + 1, heads * key rank). The last row is the bias.
  ConstMatrix scoring;
  // (heads * (value rank + 1), output rank). Each head's last row is its bias.
  ConstMatrix mixing;
  int64_t heads;
  RowLayout layout;
  TokenDropout dropout;
  // (queries, heads). Forward writes these for Backward.
  Matrix log_sums;
};

struct RankAttentionGradients {
  // Backward adds to `keys` and `values`.
  Matrix queries, keys, values, scoring, mixing;
};

void Forward(const RankAttention& layer, Matrix output);
void Backward(const RankAttention& layer, ConstMatrix output_gradient,
              const RankAttentionGradients& gradients);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_RANK_ATTENTION_H_
