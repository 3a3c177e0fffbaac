#ifndef RANKFOLD_KERNELS_OPERATORS_DEVICES_H_
#define RANKFOLD_KERNELS_OPERATORS_DEVICES_H_

#include <ATen/core/Tensor.h>

#include "kernels/passes.h"

namespace rankfold::fused {

// Throws c10::Error for a kind of device that has none.
const Passes& PassesFor(const at::Tensor& tensor);

// Whether those are the CPU's own, which have some operators that others lack.
bool HasCpuPasses(const at::Tensor& tensor);

// Sets the passes for a kind of device, and returns the previous ones or null.
// cpu_device.cc sets the CPU's. Not thread-safe.
const Passes* SetPasses(c10::DeviceType device, const Passes* passes);

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_OPERATORS_DEVICES_H_
