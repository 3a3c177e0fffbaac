#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/rms_norm.h>

#include <map>

#include "kernels/autocast.h"
#include "kernels/kernels.h"
#include "kernels/library/batched_merge.h"
#include "kernels/library/padded_attention.h"
#include "kernels/reference/reference_kernels.h"
#include "kernels/stored_numbers.h"

namespace rankfold {
namespace {

using at::Tensor;

class Library : public Reference {
 public:
  explicit Library(LibraryOptions options) : options_(options) {}

  bool bf16_products() const override { return options_.bf16_products; }

  std::vector<Tensor> MergeCores(std::span<const CoreRun> runs,
                                 const Tensor& gates) const override {
    Tensor cache;
    return MergeInBatches(runs, gates, cache);
  }

  std::vector<Tensor> MergeCoresCached(std::span<const CoreRun> runs,
                                       const Tensor& gates,
                                       Tensor& cache) const override {
    return MergeInBatches(runs, gates, cache);
  }

  Tensor TtmLookup(const Tensor& left, const Tensor& right, const Tensor& ids,
                   int64_t rows) const override {
    return Widened(Reference::TtmLookup(left, right, ids, rows));
  }

  Tensor Drop(const Tensor& x, const Dropout& dropout) const override {
    return options_.seeded_dropout
               ? Reference::Drop(x, dropout)
               : at::dropout(x, dropout.probability, /*train=*/true);
  }

  Tensor DropAddNorm(const Tensor& y, const Tensor& residual, const Norm& norm,
                     const Dropout& dropout) const override {
    return Reference::DropAddNorm(y, Widened(residual), norm, dropout);
  }

  Tensor Attention(const Tensor& queries, const Tensor& keys,
                   const Tensor& values, const AttentionLayout& layout,
                   const Dropout& dropout) const override {
    if (!options_.seeded_dropout || dropout.probability == 0) {
      return PaddedAttention(queries, keys, values, layout,
                             dropout.probability);
    }
    const Autocast off(queries.device(), false);
    return Reference::Attention(Widened(queries), Widened(keys),
                                Widened(values), layout, dropout);
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& weight,
                 double epsilon) const override {
    return at::rms_norm(Widened(x), {x.size(1)}, weight, epsilon);
  }

  Tensor CrossEntropy(const LazyLogits& logits,
                      const Tensor& labels) const override {
    const Autocast products(labels.device(), bf16_products());
    return at::nll_loss(
               logits.Form().log_softmax(1, logits.features.scalar_type()),
               labels.clamp_min(-1), {}, at::Reduction::Sum,
               /*ignore_index=*/-1) /
           (labels >= 0).sum().clamp_min(1);
  }

  Tensor AdamW(const AdamBuffers& buffers,
               const AdamSettings& settings) const override {
    return (options_.fused_optimizer ? FusedKernels() : ReferenceKernels())
        .AdamW(buffers, settings);
  }

 private:
  LibraryOptions options_;
};

}  // namespace

const Kernels& LibraryKernels(LibraryOptions options) {
  static std::map<LibraryOptions, Library> all;
  return all.try_emplace(options, options).first->second;
}

}  // namespace rankfold
