#ifndef RANKFOLD_KERNELS_CUDA_CUDA_PASSES_H_
#define RANKFOLD_KERNELS_CUDA_CUDA_PASSES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/adam_arguments.h"
#include "kernels/gate_arguments.h"
#include "kernels/pass_arguments.h"

// The CUDA kernels' launches. They trust their sizes, and never wait or read
// back. Sums across blocks are atomic, so their last bits vary from run to run.
// A launch that fails throws std::runtime_error.
//
// "Sums" are FP32 matrices that the caller zeroes and kernels add to. Their
// columns are in the order of tiles.h, so only a kernel can read them.

namespace rankfold::fused::cuda {

// The operations on tensor cores, and the least traffic to device memory.
struct Cost {
  int64_t flops, bytes;
};

struct LaunchRecord {
  std::string kernel;
  int64_t blocks, threads, shared_bytes;
  Cost cost;
};

struct Queue {
  // A cudaStream_t.
  void* stream;
  int multiprocessors;
  // If it is set, launches are listed here and do not run.
  std::vector<LaunchRecord>* dry_run = nullptr;
};

struct Format {
  // Otherwise activations are FP32, and a product takes each operand as two
  // BF16 parts, which keep 16 bits.
  bool bf16;
  // The columns of every thin matrix: 32 or 64.
  int rank;
};

// Contiguous and in the format's type, with a multiple of 8 columns.
struct Activations {
  void* data;
  int rows, columns;
};

// FP32 or BF16. Null data is absent.
struct Numbers {
  const void* data;
  bool bf16;
};

// Where a gradient goes. Null data drops it.
struct Destination {
  void* data;
  bool bf16, add;
};

// One of a layer's two factors, seen as (wide, rank).
struct Factor {
  const float* values;
  int wide, rank, wide_stride, rank_stride;
  // Both have an entry for each row. The bias becomes the last column.
  Numbers bias, scale;
  // Laid out as `values`. May be null.
  float* gradient;
  Destination bias_gradient;
};

// Makes an operand of the kernels out of factors: `rows` rows of the format's
// rank, padded with zeros.
struct Packing {
  enum class Kind : uint8_t {
    kPlain,
    // Each head takes `rank` rows, with a half of it in each half of them.
    kRotary,
    // For each head, transpose(factor) * other over the head's rows.
    kFolded
  };

  Kind kind;
  Factor factor, other;
  int rows, head_width;
  // The neighbouring heads of `other` that share a head of `factor`.
  int group;
  float multiplier;
  // The operand as fragments, and optionally as transposed ones.
  void *fragments, *transposed;
  // Optionally as a plain matrix of `factor.wide` rows, for cuBLAS.
  void* matrix;
  int matrix_stride;
  // The operand's gradient.
  const float* sums;
};

// A sublayer's weights. The first `groups` operands project its input.
struct SublayerWeights {
  static constexpr int kMostOperands = 7;

  Packing operands[kMostOperands];
  int count, groups;
  // Only of a layer norm. An RMS norm's weight is the projections' scale.
  Numbers norm_weight, norm_bias;
  // Those two in FP32, each with the rows of the first operand.
  float* norm;
  // Added to the projections, it makes their columns of ones.
  void* ones;
  // The backward pass's, shaped like `norm`.
  const float* norm_sums;
  Destination weight_gradient, bias_gradient;
};

// Also zeroes `cleared`, whose size is a multiple of 4.
void Pack(const Queue& queue, Format format, const SublayerWeights& weights,
          std::span<float> cleared);
void UnpackGradients(const Queue& queue, Format format,
                     const SublayerWeights& weights);

// What a norm's kernels pass to each other about a token.
struct alignas(16) TokenState {
  float mean, inverse_deviation;
  // The means of the weighted gradient, and of that times the normalised row.
  float gradient_mean, gradient_along;
};

// The parts of a sublayer that are as wide as the model:
//   thin = x * a, and output = norm(x + dropout(after * b)); or, with no
//   `norm`, thin = rms_norm(x) * a, and output = x + after * b.
struct WideLayer {
  Format format;
  Activations x, after;
  // The fragments of each group's a, then of b.
  const void* operands;
  int groups;
  const float* norm;
  float epsilon;
  TokenDropout dropout;
  TokenState* states;
  // With a norm, dropout's mask: 32 bytes for each tile of 16 x 16. Hashing it
  // again would be a quarter of the backward pass.
  uint8_t* kept;
};

// Turns x * a into rms_norm(x) * a.
void ScaleByRms(const Queue& queue, const WideLayer& layer, Activations thin);
// Unless `after_sums` is null, it first rounds those into `layer.after`.
void Expand(const Queue& queue, const WideLayer& layer, const float* after_sums,
            Activations output);
// With a layer norm, the backward pass starts here.
void NormBackward(const Queue& queue, const WideLayer& layer,
                  Activations incoming, Activations after_gradient);
// Makes the gradient of x * a from the sums for `thin`.
void RoundThinGradient(const Queue& queue, const WideLayer& layer,
                       Activations thin, const float* sums,
                       Activations gradient);

struct WideGradients {
  // One with no rows counts as zeros.
  Activations incoming, thin;
  Activations x;
  float *operand_sums, *norm_sums;
};
void WideBackward(const Queue& queue, const WideLayer& layer,
                  const WideGradients& gradients);

// Of the thin middle of a sublayer.
struct ThinGradients {
  Activations incoming;
  float *thin_sums, *operand_sums;
};

// gelu(thin * up) * down, or with two groups (silu(gate) . up) * down.
struct ThinFeedForward {
  // Each operand has a multiple of this many rows.
  static constexpr int kRowUnit = 128;

  Format format;
  Activations thin;
  int hidden;
  // The fragments of each group's factor, then of `down`.
  const void *operands, *transposed;
};
void Forward(const Queue& queue, const ThinFeedForward& layer, float* sums);
void Backward(const Queue& queue, const ThinFeedForward& layer,
              const ThinGradients& gradients);

// What attention's kernels pass to each other about a query in a head.
struct alignas(16) QueryState {
  float largest, inverse_total, gradient_mean;
  uint32_t seed;
};

// Attention whose values stay in rank space, and its keys too unless they turn.
struct ThinAttention {
  Format format;
  // The queries, keys and values, side by side.
  Activations thin;
  // The fragments of the heads' queries, of their mixing, and with `cos_sin` of
  // their keys. The first give scores in units of log(2).
  const void* operands;
  const float* cos_sin;
  int heads, head_width, group;
  RowLayout layout;
  int longest;
  bool causal;
  TokenDropout dropout;
  // (heads, queries)
  QueryState* states;
};
void Forward(const Queue& queue, const ThinAttention& layer, float* sums);
void Backward(const Queue& queue, const ThinAttention& layer,
              const ThinGradients& gradients);

// Rows of any length, in FP32 or BF16.
void Forward(const Queue& queue, const TtmLookup& layer, bool bf16,
             void* output);
// Adds to both gradients.
void Backward(const Queue& queue, const TtmLookup& layer, bool bf16,
              const void* incoming, float* left_gradient,
              float* right_gradient);

// As EmbeddingNorm.
struct EmbeddingLayer {
  bool bf16;
  Activations words;
  const float *positions, *types;
  const int64_t *position_ids, *type_ids;
  NormWeights norm;
  TokenDropout dropout;
  TokenState* states;
};
struct EmbeddingGradients {
  Activations incoming, words;
  // The kernel adds to these.
  float *positions, *types, *weight, *bias;
};
void Forward(const Queue& queue, const EmbeddingLayer& layer,
             Activations output);
void Backward(const Queue& queue, const EmbeddingLayer& layer,
              const EmbeddingGradients& gradients);

struct GatedCore {
  Numbers values;
  int size, right_rank;
  // May be null.
  const float* gate;
  // The core times its gate, or in the backward pass the gradient of that.
  float* gated;
  float* gate_gradient;
  Destination gradient;
};
void GateCores(const Queue& queue, std::span<const GatedCore> cores);
void GateCoresBackward(const Queue& queue, std::span<const GatedCore> cores);

// c = a * transpose(b), where c is contiguous.
struct SmallProduct {
  struct Operand {
    const float* data;
    int row_stride, depth_stride;
  };

  Operand a, b;
  float* c;
  int rows, columns, depth;
};
// All at once. With `add`, long sums are split among blocks.
void MultiplyAll(const Queue& queue, std::span<const SmallProduct> products,
                 bool add);

// Adds the rows' shares of the mean to `loss`, and replaces the logits by their
// gradient.
struct SoftmaxLoss {
  bool bf16;
  Activations logits;
  // Later columns are padding.
  int classes;
  // May be null.
  const float* bias;
  const int64_t *labels, *counted;
  float* loss;
};
void Forward(const Queue& queue, const SoftmaxLoss& layer);

struct Clipping {
  struct Buffer {
    Numbers gradients;
    int64_t size;
  };

  float most;
  // Two zeros, for the kernel's own use.
  float* scratch;
  float *norm, *scale;
};
void Clip(const Queue& queue, std::span<const Clipping::Buffer> buffers,
          const Clipping& clipping);
void AdamW(const Queue& queue, const AdamSpan& span, const AdamRule& rule);

// Both take room for 3 * (bonds + 1) numbers.
void PenaliseGates(const Queue& queue, const GateMatrix& gates,
                   const GatePenalties& penalties, double* scratch);
void PruneGates(const Queue& queue, const GateMatrix& gates,
                const double* floor, double* scratch);

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_CUDA_PASSES_H_
