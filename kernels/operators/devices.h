#ifndef RANKFOLD_KERNELS_OPERATORS_DEVICES_H_
#define RANKFOLD_KERNELS_OPERATORS_DEVICES_H_

#include <ATen/core/Tensor.h>

#include "kernels/passes.h"

namespace rankfold::fused {

// Throws c10::Error for a tensor that is not on the CPU.
const Passes& PassesFor(const at::Tensor& tensor);

// For a test that plants a fault. Not thread-safe.
void SetPasses(const Passes& passes);

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_DEVICES_H_
