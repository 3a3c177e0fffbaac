#ifndef RANKFOLD_KERNELS_REFERENCE_REFERENCE_KERNELS_H_
#define RANKFOLD_KERNELS_REFERENCE_REFERENCE_KERNELS_H_

#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace rankfold {

// See ReferenceKernels. Its sublayers are made of its other operations, so a
// subclass that replaces those changes the sublayers too.
class Reference : public Kernels {
 public:
  std::vector<at::Tensor> MergeCores(std::span<const CoreRun> runs,
                                     const at::Tensor& gates) const override;
  at::Tensor TtmLookup(const at::Tensor& left, const at::Tensor& right,
                       const at::Tensor& ids, int64_t rows) const override;
  at::Tensor EmbeddingNorm(const at::Tensor& words, const TableRows& positions,
                           const TableRows& types, const Norm& norm,
                           const Dropout& dropout) const override;
  at::Tensor Drop(const at::Tensor& x, const Dropout& dropout) const override;
  at::Tensor DropAddNorm(const at::Tensor& y, const at::Tensor& residual,
                         const Norm& norm,
                         const Dropout& dropout) const override;
  at::Tensor Attention(const at::Tensor& queries, const at::Tensor& keys,
                       const at::Tensor& values, const AttentionLayout& layout,
                       const Dropout& dropout) const override;
  at::Tensor AttentionSublayer(const at::Tensor& x,
                               const AttentionFactors& factors,
                               const Norm& norm, const AttentionLayout& layout,
                               const Dropout& probability_dropout,
                               const Dropout& dropout) const override;
  at::Tensor FeedForwardSublayer(const at::Tensor& x, const LowRank& in,
                                 const LowRank& out, const Norm& norm,
                                 const Dropout& dropout) const override;
  at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight,
                     double epsilon) const override;
  at::Tensor Rotate(const at::Tensor& x,
                    const at::Tensor& cos_sin) const override;
  at::Tensor GatedFeedForward(const at::Tensor& x, const LowRank& gate,
                              const LowRank& up,
                              const LowRank& down) const override;
  at::Tensor CrossEntropy(const LazyLogits& logits,
                          const at::Tensor& labels) const override;
  at::Tensor AdamW(const AdamBuffers& buffers,
                   const AdamSettings& settings) const override;
};

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_REFERENCE_REFERENCE_KERNELS_H_
