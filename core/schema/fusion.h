// When half of a block runs as one fused kernel. The model and the memory
// estimate both ask here.

#ifndef RANKFOLD_CORE_SCHEMA_FUSION_H_
#define RANKFOLD_CORE_SCHEMA_FUSION_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/schema/model_graph.h"

namespace rankfold {

// The rank between each layer's two merged factors. Nothing if it is dense.
struct BlockRanks {
  std::optional<int64_t> query, key, value, attention_output, gate, up, down;
};

// Attention in rank space costs more as the ranks of the keys and values grow,
// and so do a dense query and output in it. Rotary positions differ at each
// token and cannot be folded into it, so their kernel forms a head at a time.
inline bool FusesAttention(const TransformerBlock& block,
                           const BlockRanks& ranks, int64_t head_width) {
  if (block.kind == TransformerBlock::Kind::kPreNorm) {
    return ranks.query && ranks.key && ranks.value && ranks.attention_output &&
           !block.query.bias;
  }
  const int64_t most =
      (ranks.query && ranks.attention_output ? 2 : 1) * head_width;
  return ranks.key && ranks.value && std::max(*ranks.key, *ranks.value) <= most;
}

inline bool FusesFeedForward(const BlockRanks& ranks) {
  return ranks.gate || ranks.up || ranks.down;
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_FUSION_H_
