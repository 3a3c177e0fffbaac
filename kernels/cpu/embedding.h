#ifndef RANKFOLD_KERNELS_CPU_EMBEDDING_H_
#define RANKFOLD_KERNELS_CPU_EMBEDDING_H_

#include <cstdint>
#include <span>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::cpu {

// Rows of a tensor-train matrix that has been merged into two halves. Each
// distinct id is computed once.
struct TtmLookup {
  // Each row is a matrix: (left_modes, rank) and (rank, right_modes).
  ConstMatrix left, right;
  int64_t left_modes, rank, right_modes;
  std::span<const int64_t> ids;
};

void Forward(const TtmLookup& layer, Matrix output);
void Backward(const TtmLookup& layer, ConstMatrix output_gradient,
              Matrix left_gradient, Matrix right_gradient);

// dropout(norm(words + positions[position_ids] + types[type_ids]))
struct EmbeddingNorm {
  ConstMatrix words, positions, types;
  const int64_t* position_ids;
  const int64_t* type_ids;
  NormWeights norm;
  TokenDropout dropout;
};

struct EmbeddingNormGradients {
  Matrix words, positions, types;
  // Two rows: the weight's and the bias's.
  Matrix norm;
};

void Forward(const EmbeddingNorm& layer, Matrix output);
void Backward(const EmbeddingNorm& layer, ConstMatrix output_gradient,
              const EmbeddingNormGradients& gradients);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_EMBEDDING_H_
