#ifndef RANKFOLD_KERNELS_STEP_FORMATS_H_
#define RANKFOLD_KERNELS_STEP_FORMATS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/cpu/simd/simd.h"
#include "kernels/kernels.h"

// The number formats of a training step on a CPU. Tensors pass between
// operators in FP32. Only a product's operands, and what is saved for the
// backward pass, are narrower.

namespace rankfold {

// Sets this thread's formats, for a forward pass and its backward pass.
class StepFormats {
 public:
  struct Choice {
    SavedAs saved = SavedAs::kFp32;
    // Of the products that LibTorch computes, and of those in fused kernels.
    bool bf16_products = false;
    bool bf16_tiles = false;
    // Whether Product takes the fused kernels' loops, and not LibTorch's.
    bool own_products = false;
  };

  // The products that are fastest on this processor. Only with `bf16` may they
  // round their operands.
  static Choice Fastest(SavedAs saved, bool bf16);

  explicit StepFormats(Choice choice);
  StepFormats(const StepFormats&) = delete;
  StepFormats& operator=(const StepFormats&) = delete;
  ~StepFormats();

  // Null outside a step, and for a tensor that is not FP32 on the CPU.
  static const Choice* For(const at::Tensor& tensor);

 private:
  Choice choice_;
  const Choice* outer_;
  fused::cpu::Bf16Operands tiles_;
};

// What to save of an activation: itself, or a copy in the step's format but no
// narrower than `narrowest`. Operators that save one tensor share one copy.
at::Tensor Saved(const at::Tensor& x, SavedAs narrowest = SavedAs::kFp8);
// Whatever the step's format is.
at::Tensor SavedInFp8(const at::Tensor& x);

// The FP32 matrix that Saved was given, to the format's precision.
at::Tensor Restored(const at::Tensor& saved);
void RestoreRows(const at::Tensor& saved, fused::Range rows, fused::Matrix to);

// Whether LibTorch is to multiply `x` and a matrix with these sides in BF16.
bool TakesBf16(const at::Tensor& x, int64_t rows, int64_t columns);

// An FP32 or saved matrix in BF16, with rows of zeros after it. oneDNN compiles
// and keeps a kernel for each shape, so there must be few.
at::Tensor PaddedBf16(const at::Tensor& x);

// The first rows of a BF16 matrix in FP32, plus `bias` if that is defined.
at::Tensor WidenedRows(const at::Tensor& padded, int64_t rows,
                       const at::Tensor& bias = {});

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_STEP_FORMATS_H_
