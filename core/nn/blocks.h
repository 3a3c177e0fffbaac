#ifndef RANKFOLD_CORE_NN_BLOCKS_H_
#define RANKFOLD_CORE_NN_BLOCKS_H_

#include <memory>

#include "core/nn/builder.h"
#include "core/nn/key_value_cache.h"

namespace rankfold {

// Where a batch's tokens lie, for attention.
struct TokenLayout {
  AttentionLayout attention;
  // Only with rotary positions. See Kernels::Rotate.
  at::Tensor cos_sin, local_cos_sin;
  // Only for a causal model that goes on with earlier tokens.
  KeyValueCache* cache = nullptr;
};

// Runs a TransformerBlock. Both halves include their norm and their residual.
class Block {
 public:
  virtual ~Block() = default;

  // How many the two halves use together.
  virtual int dropout_sites() const = 0;

  virtual at::Tensor Attend(const at::Tensor& x, const TokenLayout& layout,
                            DropoutSites& sites) const = 0;
  virtual at::Tensor FeedForward(const at::Tensor& x,
                                 DropoutSites& sites) const = 0;
};

std::unique_ptr<Block> MakeBlock(const Builder& builder,
                                 const TransformerBlock& block);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_BLOCKS_H_
