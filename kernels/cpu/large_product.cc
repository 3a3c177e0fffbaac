#include "kernels/cpu/large_product.h"

#include <algorithm>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// A block of A takes half of a second-level cache of 1 MiB.
constexpr int64_t kBlockRows = 10 * kTokenTile;
constexpr int64_t kDepth = 256;
// Multiplications that are worth a thread.
constexpr int64_t kLeastWork = 1 << 18;

void MultiplyPart(Operand a, Operand b, Matrix c, bool add, Range rows,
                  Range columns) {
  Buffer left_buffer;
  Buffer right_buffer;
  // Too few panels would read a copy of A to pay for it.
  const bool in_place = columns.size <= (Bf16Operands::On() ? 1 : 2) * kPanel;
  ForEachTile(rows, kBlockRows, [&](Range block) {
    ForEachTile({0, a.columns()}, kDepth, [&](Range inner) {
      const ConstMatrix stored = a.Block(block, inner);
      const Factor left =
          in_place ? stored
                   : Factor::OnTheLeft(stored, a.transposed, left_buffer);
      ForEachTile(columns, kPanel, [&](Range panel) {
        const ConstMatrix part = b.Block(inner, panel);
        const Factor right = b.transposed
                                 ? Factor::Transposed(part, right_buffer)
                                 : Factor::Prepared(part, right_buffer);
        const Matrix to = RowsOf(c, block).Columns(panel.begin, panel.size);
        const bool adds = add || inner.begin > 0;
        if (in_place && a.transposed) {
          (adds ? TransposedMultiplyAdd : TransposedMultiply)(stored, right,
                                                              to);
        } else if (adds) {
          MultiplyAdd(left, right, to);
        } else {
          Multiply(left, right, to);
        }
      });
    });
  });
}

}  // namespace

void MultiplyLarge(Operand a, Operand b, Matrix c, bool add) {
  // Each thread reads all of one operand, so the other should be the larger.
  const bool by_rows = c.rows >= c.columns;
  const int64_t size = by_rows ? c.rows : c.columns;
  const int64_t unit = by_rows ? 6 : kPanel;
  const int64_t work = unit * a.columns() * (by_rows ? c.columns : c.rows);
  InParallel((size + unit - 1) / unit, 1 + kLeastWork / (work + 1),
             [&](int, Range units) {
               const int64_t begin = units.begin * unit;
               const Range own{begin,
                               std::min(units.size * unit, size - begin)};
               MultiplyPart(a, b, c, add, by_rows ? own : Range{0, c.rows},
                            by_rows ? Range{0, c.columns} : own);
             });
}

}  // namespace rankfold::fused::cpu
