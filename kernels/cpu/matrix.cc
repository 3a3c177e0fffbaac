#include "kernels/cpu/matrix.h"

#include <algorithm>

namespace rankfold::fused::cpu {
namespace {

constexpr int64_t kLine = 16;

}  // namespace

void Zero(Matrix matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    std::fill_n(matrix.Row(i), matrix.columns, 0.0F);
  }
}

void Copy(ConstMatrix from, Matrix to) {
  for (int64_t i = 0; i < from.rows; ++i) {
    std::copy_n(from.Row(i), from.columns, to.Row(i));
  }
}

void Transpose(ConstMatrix from, Matrix to) {
  for (int64_t block = 0; block < from.rows; block += kLine) {
    const int64_t end = std::min(block + kLine, from.rows);
    for (int64_t j = 0; j < from.columns; ++j) {
      for (int64_t i = block; i < end; ++i) to.Row(j)[i] = from.Row(i)[j];
    }
  }
}

Matrix Buffer::Packed(int64_t rows, int64_t columns) {
  if (rows * columns > capacity_) {
    capacity_ = rows * columns;
    data_.reset();
    data_ = hwy::AllocateAligned<float>(capacity_);
    // Inside a parallel region there is no one to throw to.
    if (data_ == nullptr) HWY_ABORT("out of memory");
  }
  return {data_.get(), rows, columns, columns};
}

Matrix Buffer::Aligned(int64_t rows, int64_t columns) {
  int64_t lines = (columns + kLine - 1) / kLine;
  // With a stride of many whole pages, a column falls in few cache sets.
  if (lines >= 16 && lines % 2 == 0) ++lines;
  return Packed(rows, lines * kLine).Columns(0, columns);
}

Matrix Buffer::Zeros(int64_t rows, int64_t columns) {
  const Matrix matrix = Aligned(rows, columns);
  Zero(matrix.Reshaped(1, rows * matrix.stride));
  return matrix;
}

Matrix Buffer::CopyOf(ConstMatrix matrix) {
  const Matrix copy = Aligned(matrix.rows, matrix.columns);
  Copy(matrix, copy);
  return copy;
}

Matrix Buffer::TransposeOf(ConstMatrix matrix) {
  const Matrix transposed = Aligned(matrix.columns, matrix.rows);
  Transpose(matrix, transposed);
  return transposed;
}

}  // namespace rankfold::fused::cpu
