#ifndef RANKFOLD_KERNELS_GRAPH_CUDA_ACCELERATOR_H_
#define RANKFOLD_KERNELS_GRAPH_CUDA_ACCELERATOR_H_

#include <memory>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/graph/accelerator.h"

namespace rankfold {

// OpenAccelerator, with a choice of the fused kernels' operands.
std::unique_ptr<Accelerator> OpenCuda(fused::cuda::Operands operands);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_CUDA_ACCELERATOR_H_
