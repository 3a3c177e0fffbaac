#ifndef RANKFOLD_CORE_LAYERS_WEIGHTED_DECOMPOSITION_H_
#define RANKFOLD_CORE_LAYERS_WEIGHTED_DECOMPOSITION_H_

#include <ATen/core/Tensor.h>

#include "core/layers/decomposition.h"

namespace rankfold {

// What the data does with one layer. A covariance may be a vector, which is its
// diagonal, or undefined, for the identity. Its scale does not matter.
struct LayerStatistics {
  // Defined if `inputs` is about this mean, and not about zero.
  at::Tensor mean;
  // For an embedding, a weight for each row.
  at::Tensor inputs;
  // Of the loss with respect to the outputs.
  at::Tensor gradients;
};

// The cores that least raise a Kronecker-factored estimate of the loss. With
// inputs = Lx Lx' and gradients = Lg Lg', they come from the SVD of Lx' M Lg.
// For more than two cores, a TT-SVD then splits that low-rank matrix. The
// result's error is still the unweighted one.
Decomposition DecomposeWeighted(const v1::LayerPlan& layer,
                                const at::Tensor& matrix,
                                const LayerStatistics& statistics);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_WEIGHTED_DECOMPOSITION_H_
