#ifndef RANKFOLD_KERNELS_STORED_NUMBERS_H_
#define RANKFOLD_KERNELS_STORED_NUMBERS_H_

#include <ATen/core/Tensor.h>

#include "kernels/number_formats.h"

// Weights and moments in their narrow formats, through plain ATen operations.
namespace rankfold {

// FP32 for a BF16 tensor, and any other as it is.
inline at::Tensor Widened(const at::Tensor& tensor) {
  return tensor.defined() && tensor.scalar_type() == at::kBFloat16
             ? tensor.to(at::kFloat)
             : tensor;
}

// Refers to tensors that autograd does not track.
struct StoredWeights {
  // What the model computes with.
  at::Tensor values;
  // For BF16 values, optionally: a BF16 low part, or an FP32 master copy.
  at::Tensor rest;

  bool narrow() const { return values.scalar_type() == at::kBFloat16; }

  // All that is stored, in FP32 at least. It may share memory with this.
  at::Tensor Read() const;
  void Write(const at::Tensor& exact) const;

  // Both add in place. For BF16 values they return the DescentSums.
  at::Tensor Add(const at::Tensor& change) const;
  at::Tensor AddProduct(const at::Tensor& left, const at::Tensor& right) const;
};

// `codes` is a vector of bytes, and `ranges` has two columns and a row for each
// group. See kFp8Group.
at::Tensor ReadFp8(const at::Tensor& codes, const at::Tensor& ranges);
void WriteFp8(const at::Tensor& exact, const at::Tensor& codes,
              const at::Tensor& ranges);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_STORED_NUMBERS_H_
