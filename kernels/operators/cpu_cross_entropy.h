#ifndef RANKFOLD_KERNELS_OPERATORS_CPU_CROSS_ENTROPY_H_
#define RANKFOLD_KERNELS_OPERATORS_CPU_CROSS_ENTROPY_H_

#include "kernels/kernels.h"
#include "kernels/operators/schemas.h"

namespace rankfold::fused {

// Which gradients to make. One that is not made is empty.
struct WantedGradients {
  bool any, weight, bias;
};

// The mean loss, then the gradients of the features, the weight and the bias.
// Each row of logits becomes its gradient while it is in the cache.
Tensors CpuCrossEntropy(const LazyLogits& logits, const at::Tensor& labels,
                        WantedGradients wanted);

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_CPU_CROSS_ENTROPY_H_
