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

// Attention in rank space costs more as the ranks grow, and beyond twice a
// head's width it is the slower. Rotary positions differ at each token, and
// cannot be folded into it.
inline bool FusesAttention(const TransformerBlock& block,
                           const BlockRanks& ranks, int64_t head_width) {
  return block.kind == TransformerBlock::Kind::kPostNorm && ranks.query &&
         ranks.key && ranks.value && ranks.attention_output &&
         std::max(*ranks.key, *ranks.value) <= 2 * head_width;
}

inline bool FusesFeedForward(const TransformerBlock& block,
                             const BlockRanks& ranks) {
  return ranks.up && ranks.down && (ranks.gate || !block.gate);
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_FUSION_H_
