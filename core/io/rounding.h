#ifndef RANKFOLD_CORE_IO_ROUNDING_H_
#define RANKFOLD_CORE_IO_ROUNDING_H_

#include <ATen/core/Tensor.h>

#include "core/pretrained/safetensors.h"
#include "core/schema/weight_formats.h"

namespace rankfold {

// Between FP32 tensors and the numbers in a file.

struct Quantised {
  // Int8, or bytes that each hold two 4-bit numbers, the earlier one below.
  at::Tensor codes;
  // BF16.
  at::Tensor scales;
};

// `type` is an integer one, and `scales` broadcasts to the tensor's shape. Each
// scale is the one of several that gives the least squared error.
Quantised Quantise(const at::Tensor& tensor, FileEntry::Type type,
                   const Shape& scales);

// In FP32.
at::Tensor ReadTensor(const StoredTensor& stored);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_ROUNDING_H_
