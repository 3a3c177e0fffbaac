#ifndef RANKFOLD_KERNELS_LIBRARY_PADDED_ATTENTION_H_
#define RANKFOLD_KERNELS_LIBRARY_PADDED_ATTENTION_H_

#include "kernels/kernels.h"

namespace rankfold {

// Kernels::Attention by LibTorch's fused attention, on rows that are padded to
// one length. Its dropout is drawn from the device's generator.
at::Tensor PaddedAttention(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values,
                           const AttentionLayout& layout, double dropout);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_LIBRARY_PADDED_ATTENTION_H_
