#ifndef RANKFOLD_KERNELS_LIBRARY_LIBRARY_KERNELS_H_
#define RANKFOLD_KERNELS_LIBRARY_LIBRARY_KERNELS_H_

#include <span>
#include <vector>

#include "kernels/reference/reference_kernels.h"

namespace rankfold {

// See LibraryKernels.
class Library : public Reference {
 public:
  explicit Library(LibraryOptions options) : options_(options) {}

  bool bf16_products() const override { return options_.bf16_products; }
  const OptimizerKernels* optimizer_kernels() const override;

  std::vector<at::Tensor> MergeCores(std::span<const CoreRun> runs,
                                     const at::Tensor& gates) const override;
  std::vector<at::Tensor> MergeCoresCached(std::span<const CoreRun> runs,
                                           const at::Tensor& gates,
                                           at::Tensor& cache) const override;
  at::Tensor TtmLookup(const at::Tensor& left, const at::Tensor& right,
                       const at::Tensor& ids, int64_t rows) const override;
  at::Tensor Drop(const at::Tensor& x, const Dropout& dropout) const override;
  at::Tensor DropAddNorm(const at::Tensor& y, const at::Tensor& residual,
                         const Norm& norm,
                         const Dropout& dropout) const override;
  at::Tensor Attention(const at::Tensor& queries, const at::Tensor& keys,
                       const at::Tensor& values, const AttentionLayout& layout,
                       const Dropout& dropout) const override;
  at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight,
                     double epsilon) const override;
  at::Tensor CrossEntropy(const LazyLogits& logits,
                          const at::Tensor& labels) const override;
  at::Tensor AdamW(const AdamBuffers& buffers,
                   const AdamSettings& settings) const override;

 private:
  LibraryOptions options_;
};

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_LIBRARY_LIBRARY_KERNELS_H_
