#ifndef RANKFOLD_KERNELS_CPU_TOKEN_DROPOUT_H_
#define RANKFOLD_KERNELS_CPU_TOKEN_DROPOUT_H_

#include <cstdint>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/dropout_rule.h"

namespace rankfold::fused::cpu {

// Derives from tokens' seeds those of a tile's rows. One for each thread.
class DropoutSeeds {
 public:
  explicit DropoutSeeds(const TokenDropout& dropout) : dropout_(dropout) {}

  // A row for each token and, within it, each head. Valid until the next call.
  RowDropout For(Range tokens, Range heads = {0, 1}) {
    if (dropout_.probability == 0) return {};
    seeds_.clear();
    for (int64_t token = tokens.begin; token < tokens.end(); ++token) {
      for (int64_t head = heads.begin; head < heads.end(); ++head) {
        seeds_.push_back(
            StreamSeed(dropout_.seeds[token], dropout_.site, head));
      }
    }
    return {seeds_.data(), DropThreshold(dropout_.probability),
            static_cast<float>(1 / (1 - dropout_.probability))};
  }

 private:
  TokenDropout dropout_;
  std::vector<uint32_t> seeds_;
};

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_TOKEN_DROPOUT_H_
