#ifndef RANKFOLD_KERNELS_CPU_LARGE_PRODUCT_H_
#define RANKFOLD_KERNELS_CPU_LARGE_PRODUCT_H_

#include "kernels/matrix_view.h"

namespace rankfold::fused::cpu {

// `stored`, or its transpose.
struct Operand {
  int64_t rows() const { return transposed ? stored.columns : stored.rows; }
  int64_t columns() const { return transposed ? stored.rows : stored.columns; }
  ConstMatrix Block(Range rows, Range columns) const {
    return transposed
               ? RowsOf(stored, columns).Columns(rows.begin, rows.size)
               : RowsOf(stored, rows).Columns(columns.begin, columns.size);
  }

  ConstMatrix stored;
  bool transposed;
};

// c = a * b, or with `add` c += a * b, for any sizes and on all threads. The
// result does not depend on their number. The inner size is at least 1.
void MultiplyLarge(Operand a, Operand b, Matrix c, bool add);

}  // namespace rankfold::fused::cpu

#endif  // RANKFOLD_KERNELS_CPU_LARGE_PRODUCT_H_
