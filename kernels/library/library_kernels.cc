#include "kernels/library/library_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/rms_norm.h>

#include <map>

#include "kernels/autocast.h"
#include "kernels/library/batched_merge.h"
#include "kernels/library/padded_attention.h"
#include "kernels/stored_numbers.h"

namespace rankfold {

using at::Tensor;

std::vector<Tensor> Library::MergeCores(std::span<const CoreRun> runs,
                                        const Tensor& gates) const {
  Tensor cache;
  return MergeInBatches(runs, gates, cache);
}

std::vector<Tensor> Library::MergeCoresCached(std::span<const CoreRun> runs,
                                              const Tensor& gates,
                                              Tensor& cache) const {
  return MergeInBatches(runs, gates, cache);
}

Tensor Library::TtmLookup(const Tensor& left, const Tensor& right,
                          const Tensor& ids, int64_t rows) const {
  return Widened(Reference::TtmLookup(left, right, ids, rows));
}

Tensor Library::Drop(const Tensor& x, const Dropout& dropout) const {
  return options_.seeded_dropout
             ? Reference::Drop(x, dropout)
             : at::dropout(x, dropout.probability, /*train=*/true);
}

Tensor Library::DropAddNorm(const Tensor& y, const Tensor& residual,
                            const Norm& norm, const Dropout& dropout) const {
  return Reference::DropAddNorm(y, Widened(residual), norm, dropout);
}

Tensor Library::Attention(const Tensor& queries, const Tensor& keys,
                          const Tensor& values, const AttentionLayout& layout,
                          const Dropout& dropout) const {
  if (!options_.seeded_dropout || dropout.probability == 0) {
    return PaddedAttention(queries, keys, values, layout, dropout.probability);
  }
  const Autocast off(queries.device(), false);
  return Reference::Attention(Widened(queries), Widened(keys), Widened(values),
                              layout, dropout);
}

Tensor Library::RmsNorm(const Tensor& x, const Tensor& weight,
                        double epsilon) const {
  return at::rms_norm(Widened(x), {x.size(1)}, Widened(weight), epsilon);
}

Tensor Library::CrossEntropy(const LazyLogits& logits,
                             const Tensor& labels) const {
  const Autocast products(labels.device(), bf16_products());
  return at::nll_loss(
             logits.Form().log_softmax(1, logits.features.scalar_type()),
             labels.clamp_min(-1), {}, at::Reduction::Sum,
             /*ignore_index=*/-1) /
         (labels >= 0).sum().clamp_min(1);
}

Tensor Library::AdamW(const AdamBuffers& buffers,
                      const AdamSettings& settings) const {
  return (options_.optimizer == nullptr ? ReferenceKernels()
                                        : *options_.optimizer)
      .AdamW(buffers, settings);
}

const OptimizerKernels* Library::optimizer_kernels() const {
  return options_.optimizer == nullptr
             ? nullptr
             : options_.optimizer->optimizer_kernels();
}

const Kernels& LibraryKernels(LibraryOptions options) {
  static std::map<LibraryOptions, Library> all;
  return all.try_emplace(options, options).first->second;
}

}  // namespace rankfold
