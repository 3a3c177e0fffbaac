#ifndef RANKFOLD_KERNELS_CPU_MATRIX_H_
#define RANKFOLD_KERNELS_CPU_MATRIX_H_

#include <cstdint>
#include <type_traits>

#include "hwy/aligned_allocator.h"

namespace rankfold::cpu {

// A row-major view of memory that it does not own.
template <typename T>
struct MatrixView {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  T* Row(int64_t row) const { return data + row * stride; }
  MatrixView Rows(int64_t begin, int64_t count) const {
    return {Row(begin), count, columns, stride};
  }
  MatrixView Columns(int64_t begin, int64_t count) const {
    return {data + begin, rows, count, stride};
  }
  // For a view with no gaps between its rows.
  MatrixView Reshaped(int64_t new_rows, int64_t new_columns) const {
    return {data, new_rows, new_columns, new_columns};
  }

  // NOLINTNEXTLINE(google-explicit-constructor): as T* becomes const T*.
  operator MatrixView<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, columns, stride};
  }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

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

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_MATRIX_H_
