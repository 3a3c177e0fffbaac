#ifndef RANKFOLD_KERNELS_GPU_GPU_KERNELS_H_
#define RANKFOLD_KERNELS_GPU_GPU_KERNELS_H_

#include <memory>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/kernels.h"

namespace rankfold {

// The CUDA kernels for what they can take (see gpu_limits.h), and the library
// path for the rest. LibTorch's operators must run on the queue's stream too.
std::unique_ptr<Kernels> MakeGpuKernels(const fused::cuda::Queue& queue,
                                        const GpuOptions& options);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GPU_GPU_KERNELS_H_
