#ifndef RANKFOLD_TOOLS_GPU_CHECK_DEVICE_H_
#define RANKFOLD_TOOLS_GPU_CHECK_DEVICE_H_

#include <memory>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/graph/accelerator.h"

namespace rankfold::gpu_check {

// device_cuda.cc opens a real GPU, and device_host.cc the tests' stand-ins.
std::unique_ptr<Accelerator> Open(fused::cuda::Operands operands);

}  // namespace rankfold::gpu_check

#endif  // RANKFOLD_TOOLS_GPU_CHECK_DEVICE_H_
