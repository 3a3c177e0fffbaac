#ifndef RANKFOLD_KERNELS_OPERATORS_ADAMW_H_
#define RANKFOLD_KERNELS_OPERATORS_ADAMW_H_

#include <ATen/core/Tensor.h>

#include "kernels/adam_arguments.h"
#include "kernels/kernels.h"

namespace rankfold::fused {

// Checked addresses for a kernel. A tensor that is absent may also be empty.
struct AdamArguments {
  AdamArguments(const AdamBuffers& buffers, const AdamSettings& settings);

  // Zeros, for BF16 values.
  at::Tensor descent;
  AdamSpan span{};
  AdamRule rule{};
};

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_ADAMW_H_
