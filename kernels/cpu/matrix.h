#ifndef RANKFOLD_KERNELS_CPU_MATRIX_H_
#define RANKFOLD_KERNELS_CPU_MATRIX_H_

#include <cstdint>

#include "hwy/aligned_allocator.h"
#include "kernels/matrix_view.h"

namespace rankfold::fused::cpu {

void Zero(Matrix matrix);
void Copy(ConstMatrix from, Matrix to);
void Transpose(ConstMatrix from, Matrix to);

// Aligned scratch memory. Each call invalidates the previous call's view.
class Buffer {
 public:
  // Uninitialised, with no gaps between rows.
  Matrix Packed(int64_t rows, int64_t columns);
  // The rest start each row on a cache line.
  Matrix Aligned(int64_t rows, int64_t columns);
  Matrix Zeros(int64_t rows, int64_t columns);
  Matrix CopyOf(ConstMatrix matrix);
  Matrix TransposeOf(ConstMatrix matrix);

 private:
  hwy::AlignedFreeUniquePtr<float[]> data_;
  int64_t capacity_ = 0;
};

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_MATRIX_H_
