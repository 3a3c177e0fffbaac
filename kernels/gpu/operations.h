#ifndef RANKFOLD_KERNELS_GPU_OPERATIONS_H_
#define RANKFOLD_KERNELS_GPU_OPERATIONS_H_

#include <optional>
#include <span>
#include <vector>

#include "kernels/gpu/operation.h"
#include "kernels/kernels.h"

// The differentiable operations of the CUDA kernels, as in Kernels.

namespace rankfold::fused::gpu {

// Half of a block. It has a layer norm at its end if the norm has a bias, and
// otherwise an RMS norm at its start.
struct Sublayer {
  struct Attention {
    AttentionLayout layout;
    // Undefined without rotary positions.
    at::Tensor cos_sin;
    Dropout dropout;
  };

  // Whether the kernels can take it.
  bool Fits(const at::Tensor& x) const;

  // Those that read the input, then the one that writes the output.
  std::vector<LowRank> layers;
  Norm norm;
  Dropout dropout;
  // Nothing for a feed-forward layer.
  std::optional<Attention> attention;
};

at::Tensor RunSublayer(const Context& context, const at::Tensor& x,
                       Sublayer sublayer);

Tensors MergeCores(const Context& context, std::span<const CoreRun> runs,
                   const at::Tensor& gates);

at::Tensor LookUp(const Context& context, const at::Tensor& left,
                  const at::Tensor& right, const at::Tensor& ids, int64_t rows);

at::Tensor NormaliseEmbeddings(const Context& context, const at::Tensor& words,
                               const TableRows& positions,
                               const TableRows& types, const Norm& norm,
                               const Dropout& dropout);

at::Tensor CrossEntropy(const Context& context, const LazyLogits& logits,
                        const at::Tensor& labels);

}  // namespace rankfold::fused::gpu

#endif  // RANKFOLD_KERNELS_GPU_OPERATIONS_H_
