#ifndef RANKFOLD_KERNELS_PASS_ARGUMENTS_H_
#define RANKFOLD_KERNELS_PASS_ARGUMENTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/matrix_view.h"

// What each pass computes. All pointers are to the memory of one device.

namespace rankfold::fused {

struct TokenDropout {
  const int64_t* seeds;
  double probability;
  int64_t site;
};

struct NormWeights {
  const float* weight;
  // Null for an RMS norm, which also leaves the mean in.
  const float* bias;
  float epsilon;
};

// Which queries meet which keys.
struct RowLayout {
  std::span<const int64_t> offsets;
  bool first_only;

  constexpr int64_t rows() const { return std::ssize(offsets) - 1; }
  constexpr Range KeysOf(int64_t row) const {
    return {offsets[row], offsets[row + 1] - offsets[row]};
  }
  constexpr Range QueriesOf(int64_t row) const {
    return first_only ? Range{row, 1} : KeysOf(row);
  }
  // Not counting padding.
  constexpr int64_t queries() const {
    return first_only ? rows() : offsets.back();
  }
};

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

// (silu(gate_input * gate) . (up_input * up)) * down, where the dot multiplies
// entry by entry. It is tiled as FeedForward is.
template <typename T>
struct Gated {
  MatrixView<T> gate_input, up_input, gate, up, down;
};
using GatedFeedForward = Gated<const float>;
using GatedGradients = Gated<float>;

struct RmsNorm {
  ConstMatrix input;
  NormWeights norm;
};

// See Kernels::Rotate.
struct Rotation {
  ConstMatrix input, cos_sin;
  // 1, or -1 to turn back, which is the backward pass.
  float direction;
};

// Ordinary multi-head attention over packed rows. Results for padding tokens
// are left as they were.
struct Attention {
  ConstMatrix queries, keys, values;
  int64_t heads;
  RowLayout layout;
  TokenDropout dropout;
  bool causal;

  constexpr int64_t head_width() const { return queries.columns / heads; }
  // The query heads that share each head of the keys and values.
  constexpr int64_t group() const { return queries.columns / keys.columns; }
};

struct AttentionGradients {
  Matrix queries, keys, values;
};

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
};

struct RankAttentionGradients {
  // Backward adds to `keys` and `values`.
  Matrix queries, keys, values, scoring, mixing;
};

// Rows of a tensor-train matrix that has been merged into two halves.
struct TtmLookup {
  // Each row is a matrix: (left_modes, rank) and (rank, right_modes).
  ConstMatrix left, right;
  int64_t left_modes, rank, right_modes;
  std::span<const int64_t> ids;
};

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

struct Core {
  const float* values;
  int64_t left_rank, modes, right_rank;
  // Scales the last axis. May be null.
  const float* gate;
  // For the backward pass, which adds to `gate_gradient`.
  float* gradient;
  float* gate_gradient;
};

// Neighbouring cores, whose product is wanted.
struct MergeRun {
  std::vector<Core> cores;
  // Forward writes the product here. Backward reads its gradient.
  float* product;
};

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_PASS_ARGUMENTS_H_
