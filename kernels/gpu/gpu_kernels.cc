#include "kernels/gpu/gpu_kernels.h"

#include <ATen/TensorOperators.h>

#include <utility>
#include <vector>

#include "kernels/gpu/operations.h"
#include "kernels/gpu_limits.h"
#include "kernels/library/library_kernels.h"
#include "kernels/operators/adamw.h"

namespace rankfold {
namespace {

using at::Tensor;
namespace cuda = fused::cuda;
namespace gpu = fused::gpu;

class Gpu : public Library, private OptimizerKernels {
 public:
  Gpu(const cuda::Queue& queue, const GpuOptions& options)
      : Library({options.bf16_products, options.seeded_dropout}),
        context_{queue,
                 options.bf16_products && options.saved != SavedAs::kFp32,
                 options.saved} {}

  std::vector<Tensor> MergeCores(std::span<const CoreRun> runs,
                                 const Tensor& gates) const override {
    return gpu::MergeCores(context_, runs, gates);
  }

  std::vector<Tensor> MergeCoresCached(std::span<const CoreRun> runs,
                                       const Tensor& gates,
                                       Tensor& cache) const override {
    return MergeCores(runs, gates);
  }

  Tensor TtmLookup(const Tensor& left, const Tensor& right, const Tensor& ids,
                   int64_t rows) const override {
    if (right.size(0) > 1) return gpu::LookUp(context_, left, right, ids, rows);
    // All tokens would queue up to add to the one right half.
    return left.index_select(0, ids.masked_fill(ids >= rows, -1))
        .matmul(right.squeeze(0))
        .flatten(1)
        .to(context_.type());
  }

  Tensor EmbeddingNorm(const Tensor& words, const TableRows& positions,
                       const TableRows& types, const Norm& norm,
                       const Dropout& dropout) const override {
    return FitsGpuKernels(words.size(1), /*layer_norm=*/true, /*rank=*/0)
               ? gpu::NormaliseEmbeddings(context_, words, positions, types,
                                          norm, dropout)
               : Library::EmbeddingNorm(words, positions, types, norm, dropout);
  }

  Tensor AttentionSublayer(const Tensor& x, const AttentionFactors& factors,
                           const Norm& norm, const AttentionLayout& layout,
                           const Dropout& probability_dropout,
                           const Dropout& dropout) const override {
    gpu::Sublayer own{
        {factors.query, factors.key, factors.value, factors.output},
        norm,
        dropout,
        {{layout, {}, probability_dropout}}};
    return own.Fits(x)
               ? gpu::RunSublayer(context_, x, std::move(own))
               : Library::AttentionSublayer(x, factors, norm, layout,
                                            probability_dropout, dropout);
  }

  Tensor FeedForwardSublayer(const Tensor& x, const LowRank& in,
                             const LowRank& out, const Norm& norm,
                             const Dropout& dropout) const override {
    gpu::Sublayer own{{in, out}, norm, dropout};
    return own.Fits(x)
               ? gpu::RunSublayer(context_, x, std::move(own))
               : Library::FeedForwardSublayer(x, in, out, norm, dropout);
  }

  Tensor RotarySublayer(const Tensor& x, const AttentionFactors& factors,
                        const Norm& norm, const Tensor& cos_sin,
                        const AttentionLayout& layout,
                        const Dropout& dropout) const override {
    gpu::Sublayer own{
        {factors.query, factors.key, factors.value, factors.output},
        {.weight = norm.weight, .epsilon = norm.epsilon},
        {},
        {{layout, cos_sin.contiguous(), dropout}}};
    return own.Fits(x) ? gpu::RunSublayer(context_, x, std::move(own))
                       : Library::RotarySublayer(x, factors, norm, cos_sin,
                                                 layout, dropout);
  }

  Tensor GatedSublayer(const Tensor& x, const LowRank& gate, const LowRank& up,
                       const LowRank& down, const Norm& norm) const override {
    gpu::Sublayer own{{gate, up, down},
                      {.weight = norm.weight, .epsilon = norm.epsilon}};
    return own.Fits(x) ? gpu::RunSublayer(context_, x, std::move(own))
                       : Library::GatedSublayer(x, gate, up, down, norm);
  }

  Tensor CrossEntropy(const LazyLogits& logits,
                      const Tensor& labels) const override {
    return gpu::CrossEntropy(context_, logits, labels);
  }

  Tensor AdamW(const AdamBuffers& buffers,
               const AdamSettings& settings) const override {
    const fused::AdamArguments arguments(buffers, settings);
    cuda::AdamW(context_.queue, arguments.span, arguments.rule);
    return arguments.descent;
  }

  const OptimizerKernels* optimizer_kernels() const override { return this; }

 private:
  Tensor ClipScale(at::TensorList gradients, double most,
                   const Tensor& norm) const override {
    std::vector<cuda::Clipping::Buffer> buffers;
    for (const Tensor& gradient : gradients) {
      TORCH_CHECK(gradient.is_contiguous() && gradient.storage_offset() == 0,
                  "a gradient must be a whole buffer");
      buffers.push_back({gpu::Input{gradient}.Numbers(), gradient.numel()});
    }
    const Tensor numbers = norm.new_zeros({3});
    auto* first = numbers.data_ptr<float>();
    cuda::Clip(
        context_.queue, buffers,
        {static_cast<float>(most), first, norm.data_ptr<float>(), first + 2});
    return numbers[2];
  }

  void Penalise(const fused::GateMatrix& gates,
                const fused::GatePenalties& penalties,
                const Tensor& scratch) const override {
    cuda::PenaliseGates(context_.queue, gates, penalties,
                        scratch.data_ptr<double>());
  }

  void Prune(const fused::GateMatrix& gates, const Tensor& floor,
             const Tensor& scratch) const override {
    cuda::PruneGates(context_.queue, gates, floor.const_data_ptr<double>(),
                     scratch.data_ptr<double>());
  }

  gpu::Context context_;
};

}  // namespace

std::unique_ptr<Kernels> MakeGpuKernels(const cuda::Queue& queue,
                                        const GpuOptions& options) {
  return std::make_unique<Gpu>(queue, options);
}

}  // namespace rankfold
