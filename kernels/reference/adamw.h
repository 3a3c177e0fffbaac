#ifndef RANKFOLD_KERNELS_REFERENCE_ADAMW_H_
#define RANKFOLD_KERNELS_REFERENCE_ADAMW_H_

#include "kernels/kernels.h"

namespace rankfold {

// With low parts this follows COLLAGE's listing, operation by operation. The
// fused kernels add the parts up in FP32 instead, which rounds less.
at::Tensor ReferenceAdamW(const AdamBuffers& buffers,
                          const AdamSettings& settings);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_REFERENCE_ADAMW_H_
