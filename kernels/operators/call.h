#ifndef RANKFOLD_KERNELS_OPERATORS_CALL_H_
#define RANKFOLD_KERNELS_OPERATORS_CALL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/operators/schemas.h"

namespace rankfold::fused {

// A call of a registered operator.
struct Call {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  // Results after these are kept for the backward pass, and not returned.
  int64_t outputs = 1;
  // So many of the first inputs are not needed for it.
  int64_t forgotten = 0;
  // Whether NAME_again exists, so that the next operator need not keep the
  // output.
  bool repeatable = false;
  // So many of the first inputs that are saved take the step's format, and so
  // many of those are never narrower than BF16.
  int64_t activations = 0;
  int64_t sensitive = 0;
  // Whether all BF16 inputs are to be widened, as vectors always are.
  bool widens = false;
};

// Outside autograd.
Tensors Dispatch(const Call& call, at::TensorList tensors);

// As one node of autograd. A leaf that has a gradient buffer gets no node of
// its own, which would cost more than a small step's arithmetic: the backward
// pass adds to the buffer.
Tensors Run(Call call, Tensors inputs);

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_CALL_H_
