#include "kernels/graph/cuda_accelerator.h"
#include "tools/gpu_check/device.h"

namespace rankfold::gpu_check {

std::unique_ptr<Accelerator> Open(fused::cuda::Operands operands) {
  return OpenCuda(operands);
}

}  // namespace rankfold::gpu_check
