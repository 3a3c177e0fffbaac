#ifndef RANKFOLD_KERNELS_KERNELS_H_
#define RANKFOLD_KERNELS_KERNELS_H_

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/dense_operators.h"
#include "kernels/gate_arguments.h"
#include "kernels/stored_numbers.h"

// Activations are (tokens, width), with a batch's rows laid end to end.

namespace rankfold {

// The linear layer x * a * b + bias. The rank between a and b may be 0. A dense
// layer has no `a`. Only the sublayers need a bias. It may be BF16, as a norm's
// weights may, so that a kernel can add to its gradient in place.
struct LowRank {
  bool dense() const { return !a.defined(); }
  // What `b` multiplies.
  at::Tensor Project(const at::Tensor& x) const {
    return dense() ? x : FactorProduct(x, a);
  }

  at::Tensor a, b, bias;
};

struct Norm {
  at::Tensor weight, bias;
  double epsilon = 0;
};

// An output layer's result, features * transpose(weight) + bias, before it is
// formed. The bias may be undefined. Where TakesBf16, the weight may be BF16.
struct LazyLogits {
  at::Tensor features, weight, bias;

  // The rows to form at once: enough to keep the products efficient.
  int64_t Chunk() const {
    return std::max<int64_t>(256, (1 << 20) / weight.size(0));
  }
  at::Tensor Form() const {
    const at::Tensor right = weight.to(features.dtype()).t();
    return bias.defined() ? bias.addmm(features, right) : features.mm(right);
  }
  at::Tensor FormChunk(int64_t begin) const {
    return LazyLogits{features.slice(0, begin, begin + Chunk()), weight, bias}
        .Form();
  }
};

// See dropout_rule.h.
struct Dropout {
  // An int64 seed for each token of the result.
  at::Tensor seeds;
  double probability = 0;
  // Tells apart the places that share `seeds`.
  int64_t site = 0;
};

// Neighbouring cores of a tensor train. A core's first and last axes are ranks.
// It may be BF16.
struct CoreRun {
  std::vector<at::Tensor> cores;
  // For each core, the row of the gate matrix that scales its last axis, or -1.
  std::vector<int64_t> gate_rows;
};

// Adds table[ids] to each token.
struct TableRows {
  at::Tensor table, ids;
};

struct AttentionLayout {
  // Row i has the tokens from offsets[i] up to offsets[i + 1]. Later tokens are
  // padding, and attend to nothing.
  at::Tensor offsets;
  int64_t heads = 1;
  // Whether only each row's first token is a query, so that the result has one
  // vector for each row.
  bool first_only = false;
  // No row has more tokens than this. 0 promises nothing.
  int64_t longest = 0;
  // Whether a token sees only itself and those before it. Not with
  // `first_only`, and not in AttentionSublayer.
  bool causal = false;
  // If positive, a token sees only this many on each side. Only in Attention,
  // and not with `first_only` or `causal`.
  int64_t reach = 0;
};

struct AttentionFactors {
  LowRank query, key, value, output;
};

// Flat buffers of one length, whose types give their formats.
struct AdamBuffers {
  // Both FP32 or both BF16. The update zeroes `gradients`.
  at::Tensor values, gradients;
  // Both FP32, BF16, or bytes that hold FP8.
  at::Tensor first_moments, second_moments;
  // Optional. See StoredWeights.
  at::Tensor rest;
  // Optional: the low part of BF16 second moments.
  at::Tensor second_low;
  // With FP8 moments: kFp8Ranges numbers for each group.
  at::Tensor ranges;
};

// The gradient that Adam sees is
//   gradient_scale * gradients + l2 * values + pull.
// What changes from step to step is in tensors, so that a graph can replay it.
struct AdamSettings {
  // Four numbers: the learning rate, the step (from 1), gradient_scale and l2.
  at::Tensor controls;
  // Optional, and as long as the buffers.
  at::Tensor pull;
  double beta1, beta2, epsilon, weight_decay;
};

// Each takes one launch for what is otherwise dozens of operators on scalars.
class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;

  // Sets `norm` to that of all `gradients`, and returns what scales it to at
  // most `most`.
  virtual at::Tensor ClipScale(at::TensorList gradients, double most,
                               const at::Tensor& norm) const = 0;
  // `scratch` is FP64, with 3 * (bonds + 1) entries.
  virtual void Penalise(const fused::GateMatrix& gates,
                        const fused::GatePenalties& penalties,
                        const at::Tensor& scratch) const = 0;
  virtual void Prune(const fused::GateMatrix& gates, const at::Tensor& floor,
                     const at::Tensor& scratch) const = 0;
};

// The operations of a training step. All but AdamW are differentiable. None
// reads a result back from the device. They throw c10::Error on bad shapes.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Whether a model is to run under Autocast. Activations may then be BF16.
  virtual bool bf16_products() const { return false; }

  // Null where launches cost little.
  virtual const OptimizerKernels* optimizer_kernels() const { return nullptr; }

  // Each run's product, as (first rank, all modes, last rank).
  virtual std::vector<at::Tensor> MergeCores(std::span<const CoreRun> runs,
                                             const at::Tensor& gates) const = 0;
  // The same, for every step. `cache` starts undefined, and the caller resets
  // it when a core's shape changes. The call that fills it cannot be captured.
  virtual std::vector<at::Tensor> MergeCoresCached(
      std::span<const CoreRun> runs, const at::Tensor& gates,
      at::Tensor& cache) const {
    return MergeCores(runs, gates);
  }

  // With `left` (m1, n1, r) and `right` (m2, r, n2), row `id` of the table is
  // left[id / m2] * right[id % m2], flattened. Ids from `rows` up are refused.
  virtual at::Tensor TtmLookup(const at::Tensor& left, const at::Tensor& right,
                               const at::Tensor& ids, int64_t rows) const = 0;

  // dropout(norm(words + positions + types))
  virtual at::Tensor EmbeddingNorm(const at::Tensor& words,
                                   const TableRows& positions,
                                   const TableRows& types, const Norm& norm,
                                   const Dropout& dropout) const = 0;

  virtual at::Tensor Drop(const at::Tensor& x,
                          const Dropout& dropout) const = 0;

  // norm(residual + dropout(y))
  virtual at::Tensor DropAddNorm(const at::Tensor& y,
                                 const at::Tensor& residual, const Norm& norm,
                                 const Dropout& dropout) const = 0;

  // Multi-head attention within each row, with dropout on the probabilities.
  // With `first_only`, `queries` has one vector for each row. If keys and
  // values have fewer heads, neighbouring query heads share one.
  virtual at::Tensor Attention(const at::Tensor& queries,
                               const at::Tensor& keys, const at::Tensor& values,
                               const AttentionLayout& layout,
                               const Dropout& dropout) const = 0;

  // norm(x + dropout(output(attention(query(x), key(x), value(x)))))
  virtual at::Tensor AttentionSublayer(const at::Tensor& x,
                                       const AttentionFactors& factors,
                                       const Norm& norm,
                                       const AttentionLayout& layout,
                                       const Dropout& probability_dropout,
                                       const Dropout& dropout) const = 0;

  // norm(x + dropout(out(gelu(in(x)))))
  virtual at::Tensor FeedForwardSublayer(const at::Tensor& x, const LowRank& in,
                                         const LowRank& out, const Norm& norm,
                                         const Dropout& dropout) const = 0;

  // x / sqrt(mean(x * x) + epsilon) * weight
  virtual at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight,
                             double epsilon) const = 0;

  // Rotary positions. A row of `cos_sin` is as wide as a head: the cosines,
  // then the sines, of the angles by which entries i and i + width / 2 turn
  // together.
  virtual at::Tensor Rotate(const at::Tensor& x,
                            const at::Tensor& cos_sin) const = 0;

  // down(silu(gate(x)) * up(x)), for layers with no bias.
  virtual at::Tensor GatedFeedForward(const at::Tensor& x, const LowRank& gate,
                                      const LowRank& up,
                                      const LowRank& down) const = 0;

  // The halves of a LLaMA block, with h = RmsNorm(x) and no biases. Unless they
  // are replaced, they are made of the operations above.
  // x + output(attention(rotate(query(h)), rotate(key(h)), value(h)))
  virtual at::Tensor RotarySublayer(const at::Tensor& x,
                                    const AttentionFactors& factors,
                                    const Norm& norm, const at::Tensor& cos_sin,
                                    const AttentionLayout& layout,
                                    const Dropout& dropout) const;
  // x + down(silu(gate(h)) * up(h))
  virtual at::Tensor GatedSublayer(const at::Tensor& x, const LowRank& gate,
                                   const LowRank& up, const LowRank& down,
                                   const Norm& norm) const;

  // The mean over the rows whose label is not negative, or 0 if there are none.
  virtual at::Tensor CrossEntropy(const LazyLogits& logits,
                                  const at::Tensor& labels) const = 0;

  // For BF16 values it returns the DescentSums, in FP64.
  virtual at::Tensor AdamW(const AdamBuffers& buffers,
                           const AdamSettings& settings) const = 0;
};

// Plain ATen operations in any floating type. These define the answers.
const Kernels& ReferenceKernels();

// The CPU's kernels, which never store a wide activation. They are FP32 outside
// a StepFormats. At a given thread count and instruction set, their results
// repeat bit for bit.
const Kernels& FusedKernels();

struct LibraryOptions {
  auto operator<=>(const LibraryOptions&) const = default;

  bool bf16_products = false;
  // Follow dropout_rule.h, so that a second pass draws the same masks. That
  // takes many operators. Otherwise masks come from the device's generator.
  bool seeded_dropout = false;
  // Takes the update from these, and not from the reference.
  const Kernels* optimizer = nullptr;
};

// The format of the wide activations that a step saves. From the widest.
enum class SavedAs : uint8_t { kFp32, kBf16, kFp8 };

// For Accelerator::FusedKernels. The first two are as above.
struct GpuOptions {
  auto operator<=>(const GpuOptions&) const = default;

  bool bf16_products = false;
  bool seeded_dropout = false;
  // Unless it is FP32, operators pass BF16 to each other under `bf16_products`.
  SavedAs saved = SavedAs::kFp32;
};

// LibTorch's own products, norms and fused attention, in few calls. For one
// thread only.
const Kernels& LibraryKernels(LibraryOptions options = {});

// Narrowing costs a copy in the backward pass, so it is done only for padding.
inline at::Tensor Unpadded(const at::Tensor& tensor, int axis, int64_t size) {
  return tensor.size(axis) == size ? tensor : tensor.narrow(axis, 0, size);
}

inline at::Tensor Apply(const LowRank& layer, const at::Tensor& x) {
  return FactorProduct(layer.Project(x), layer.b, Widened(layer.bias));
}

// In the memory of `y`, unless that would round the residual stream.
at::Tensor AddResidual(const at::Tensor& y, const at::Tensor& residual);

// The index of each row's first token. An empty row gets some other token's.
inline at::Tensor FirstTokens(const at::Tensor& offsets, int64_t tokens) {
  return offsets.slice(0, 0, -1).clamp_max(tokens - 1);
}

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_KERNELS_H_
