// Between matrices and their cores. A matrix is (rows, columns) of its plan, so
// a linear layer's is the transpose of PyTorch's.

#ifndef RANKFOLD_CORE_LAYERS_DECOMPOSITION_H_
#define RANKFOLD_CORE_LAYERS_DECOMPOSITION_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "rankfold/v1/plan.pb.h"

namespace rankfold {

at::Tensor Expand(const v1::LayerPlan& layer,
                  const std::vector<at::Tensor>& cores);

// The leading left singular vectors, by subspace iteration (Halko, Martinsson
// and Tropp, 2011). Small matrices fit in the subspace whole.
at::Tensor LeadingVectors(const at::Tensor& matrix, int64_t rank);

struct Decomposition {
  // At the layer's ranks, and all of one norm.
  std::vector<at::Tensor> cores;
  // Squared Frobenius norms: of the matrix, and of the error, padding included.
  double whole = 0;
  double lost = 0;
};

// TT-SVD (Oseledets, 2011).
Decomposition Decompose(const v1::LayerPlan& layer, const at::Tensor& matrix);

// The same for cores that have the layer's modes and other ranks. The matrix is
// never formed.
Decomposition ChangeRanks(const v1::LayerPlan& layer,
                          std::vector<at::Tensor> cores);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_DECOMPOSITION_H_
