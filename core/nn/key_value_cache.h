#ifndef RANKFOLD_CORE_NN_KEY_VALUE_CACHE_H_
#define RANKFOLD_CORE_NN_KEY_VALUE_CACHE_H_

#include <cstdint>
#include <vector>

#include "core/nn/batch.h"
#include "kernels/kernels.h"

namespace rankfold {

// What a causal model's attention has seen of some rows. The first batch has
// their prompts, and each later one has one more token for each row.
class KeyValueCache {
 public:
  // No row grows beyond `length` tokens.
  explicit KeyValueCache(int64_t length) : length_(length) {}

  // Before each pass through the blocks.
  void Begin(const Batch& batch);

  // The next block's Kernels::Attention.
  at::Tensor Attend(const Kernels& kernels, const at::Tensor& queries,
                    const at::Tensor& keys, const at::Tensor& values,
                    const AttentionLayout& layout, const Dropout& dropout);

  // Forgets all rows but these.
  void Keep(const std::vector<int64_t>& rows);

 private:
  // Both are (rows, length, width).
  struct Layer {
    at::Tensor keys, values;
  };

  int64_t length_;
  std::vector<Layer> layers_;
  size_t next_ = 0;
  // Of each token of the batch.
  at::Tensor rows_, positions_;
  // (rows, 1, 1, the longest row's tokens)
  at::Tensor visible_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_NN_KEY_VALUE_CACHE_H_
