#ifndef RANKFOLD_KERNELS_REFERENCE_HASHES_H_
#define RANKFOLD_KERNELS_REFERENCE_HASHES_H_

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include "kernels/dropout_rule.h"

namespace rankfold {

inline constexpr int64_t kLow32 = 0xFFFFFFFF;

// Mix32 of each entry of an int64 tensor, whose values are under 2^32.
inline at::Tensor MixTensor(at::Tensor x) {
  // As signed factors, the constants cannot overflow 64 bits.
  x = ((x ^ x.bitwise_right_shift(16)) * static_cast<int32_t>(kMixFirst)) &
      kLow32;
  x = ((x ^ x.bitwise_right_shift(15)) * static_cast<int32_t>(kMixSecond)) &
      kLow32;
  return x ^ x.bitwise_right_shift(16);
}

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_REFERENCE_HASHES_H_
