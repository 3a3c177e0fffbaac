#ifndef RANKFOLD_KERNELS_CPU_CPU_PASSES_H_
#define RANKFOLD_KERNELS_CPU_CPU_PASSES_H_

#include "kernels/passes.h"

namespace rankfold::fused::cpu {

// Tiled for the caches, and split among OpenMP threads.
class CpuPasses : public Passes {
 public:
  void Project(ConstMatrix x, ConstMatrix a, Matrix thin) const override;
  void ProjectBackward(ConstMatrix x, ConstMatrix a, ConstMatrix thin_gradient,
                       Matrix x_gradient, Matrix a_gradient) const override;
  void DropTokens(ConstMatrix x, const TokenDropout& dropout,
                  Matrix output) const override;
  void Forward(const ResidualNorm& layer, Matrix output) const override;
  void Backward(const ResidualNorm& layer, ConstMatrix output_gradient,
                const ResidualNormGradients& gradients) const override;
  void Forward(const FeedForward& layer, Matrix output) const override;
  void Backward(const FeedForward& layer, ConstMatrix output_gradient,
                const FeedForwardGradients& gradients) const override;
  void Forward(const GatedFeedForward& layer, Matrix output) const override;
  void Backward(const GatedFeedForward& layer, ConstMatrix output_gradient,
                const GatedGradients& gradients) const override;
  void Forward(const RmsNorm& layer, Matrix output) const override;
  void Backward(const RmsNorm& layer, ConstMatrix output_gradient,
                Matrix input_gradient, Matrix norm_gradient) const override;
  void Forward(const Rotation& layer, Matrix output) const override;
  void Forward(const Attention& layer, Matrix output) const override;
  void Backward(const Attention& layer, ConstMatrix output_gradient,
                const AttentionGradients& gradients) const override;
  void Forward(const RankAttention& layer, Matrix output) const override;
  void Backward(const RankAttention& layer, ConstMatrix output_gradient,
                const RankAttentionGradients& gradients) const override;
  void Forward(const EmbeddingNorm& layer, Matrix output) const override;
  void Backward(const EmbeddingNorm& layer, ConstMatrix output_gradient,
                const EmbeddingNormGradients& gradients) const override;
  void Forward(const TtmLookup& layer, Matrix output) const override;
  void Backward(const TtmLookup& layer, ConstMatrix output_gradient,
                Matrix left_gradient, Matrix right_gradient) const override;
  void Forward(std::span<const MergeRun> runs) const override;
  void Backward(std::span<const MergeRun> runs) const override;
  void AdamW(const AdamSpan& span, const AdamRule& rule) const override;
};

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_CPU_PASSES_H_
