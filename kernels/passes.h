#ifndef RANKFOLD_KERNELS_PASSES_H_
#define RANKFOLD_KERNELS_PASSES_H_

#include <span>

#include "kernels/adam_arguments.h"
#include "kernels/pass_arguments.h"

namespace rankfold::fused {

// The arithmetic of the CPU's fused operators. Passes know only pointers
// and sizes, and trust them. Where a pass leaves padding tokens as they were,
// or adds to a result, the caller has zeroed it.
class Passes {
 public:
  virtual ~Passes() = default;

  // thin = x * a
  virtual void Project(ConstMatrix x, ConstMatrix a, Matrix thin) const = 0;

  // Adds to `x_gradient`, which holds the residual's gradient already.
  virtual void ProjectBackward(ConstMatrix x, ConstMatrix a,
                               ConstMatrix thin_gradient, Matrix x_gradient,
                               Matrix a_gradient) const = 0;

  virtual void DropTokens(ConstMatrix x, const TokenDropout& dropout,
                          Matrix output) const = 0;

  virtual void Forward(const ResidualNorm& layer, Matrix output) const = 0;
  virtual void Backward(const ResidualNorm& layer, ConstMatrix output_gradient,
                        const ResidualNormGradients& gradients) const = 0;

  virtual void Forward(const FeedForward& layer, Matrix output) const = 0;
  virtual void Backward(const FeedForward& layer, ConstMatrix output_gradient,
                        const FeedForwardGradients& gradients) const = 0;

  virtual void Forward(const GatedFeedForward& layer, Matrix output) const = 0;
  virtual void Backward(const GatedFeedForward& layer,
                        ConstMatrix output_gradient,
                        const GatedGradients& gradients) const = 0;

  virtual void Forward(const RmsNorm& layer, Matrix output) const = 0;
  // `norm_gradient` has two rows, and the first is the weight's.
  virtual void Backward(const RmsNorm& layer, ConstMatrix output_gradient,
                        Matrix input_gradient, Matrix norm_gradient) const = 0;

  virtual void Forward(const Rotation& layer, Matrix output) const = 0;

  virtual void Forward(const Attention& layer, Matrix output) const = 0;
  virtual void Backward(const Attention& layer, ConstMatrix output_gradient,
                        const AttentionGradients& gradients) const = 0;

  virtual void Forward(const RankAttention& layer, Matrix output) const = 0;
  virtual void Backward(const RankAttention& layer, ConstMatrix output_gradient,
                        const RankAttentionGradients& gradients) const = 0;

  virtual void Forward(const EmbeddingNorm& layer, Matrix output) const = 0;
  virtual void Backward(const EmbeddingNorm& layer, ConstMatrix output_gradient,
                        const EmbeddingNormGradients& gradients) const = 0;

  virtual void Forward(const TtmLookup& layer, Matrix output) const = 0;
  virtual void Backward(const TtmLookup& layer, ConstMatrix output_gradient,
                        Matrix left_gradient, Matrix right_gradient) const = 0;

  virtual void Forward(std::span<const MergeRun> runs) const = 0;
  virtual void Backward(std::span<const MergeRun> runs) const = 0;

  virtual void AdamW(const AdamSpan& span, const AdamRule& rule) const = 0;
};

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_PASSES_H_
