#ifndef RANKFOLD_CORE_LAYERS_AUTOGRAD_H_
#define RANKFOLD_CORE_LAYERS_AUTOGRAD_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace rankfold {

// The steps that need a backward pass of their own.

// The table is a leaf that may be BF16, and no wider copy of it is kept. If it
// has a gradient buffer, this adds to that and allocates no other.
at::Tensor DenseLookup(const at::Tensor& table, const at::Tensor& ids);

// block(x), which keeps nothing but `x` and runs again in the backward pass.
// Every other tensor with a gradient that `block` uses must be a leaf.
at::Tensor Recomputed(std::function<at::Tensor(const at::Tensor&)> block,
                      const at::Tensor& x);

// Hands a leaf's gradient to `take` as soon as a backward pass has completed
// it, and frees it then.
void TakeGradients(const at::Tensor& leaf,
                   std::function<void(const at::Tensor&)> take);

// Continues a backward pass that ended at `leaves`, which are detached from
// `sources`.
void BackwardThrough(const std::vector<at::Tensor>& sources,
                     const std::vector<at::Tensor>& leaves);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_AUTOGRAD_H_
