#ifndef RANKFOLD_KERNELS_MATRIX_VIEW_H_
#define RANKFOLD_KERNELS_MATRIX_VIEW_H_

#include <concepts>
#include <cstdint>

// Everything here is constexpr, which lets CUDA kernels call it too.

namespace rankfold::fused {

// A row-major view of memory that it does not own.
template <typename T>
struct MatrixView {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  constexpr T* Row(int64_t row) const { return data + row * stride; }
  constexpr MatrixView Rows(int64_t begin, int64_t count) const {
    return {Row(begin), count, columns, stride};
  }
  constexpr MatrixView Columns(int64_t begin, int64_t count) const {
    return {data + begin, rows, count, stride};
  }
  // For a view with no gaps between its rows.
  constexpr MatrixView Reshaped(int64_t new_rows, int64_t new_columns) const {
    return {data, new_rows, new_columns, new_columns};
  }

  template <std::same_as<const T> Constant>
  // NOLINTNEXTLINE(google-explicit-constructor): as T* becomes const T*.
  constexpr operator MatrixView<Constant>() const {
    return {data, rows, columns, stride};
  }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

struct Range {
  int64_t begin;
  int64_t size;

  constexpr int64_t end() const { return begin + size; }
};

template <typename T>
constexpr MatrixView<T> RowsOf(MatrixView<T> matrix, Range range) {
  return matrix.Rows(range.begin, range.size);
}

template <typename T>
constexpr MatrixView<T> ColumnsOf(MatrixView<T> matrix, Range range) {
  return matrix.Columns(range.begin, range.size);
}

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_MATRIX_VIEW_H_
