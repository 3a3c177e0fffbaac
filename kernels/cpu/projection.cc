#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

void CpuPasses::Project(ConstMatrix x, ConstMatrix a, Matrix thin) const {
  Buffer buffer;
  // A few tiles would not pay for a copy that one thread makes.
  const Factor aligned =
      x.rows <= kGroup && !Bf16Operands::On() ? a : Factor::Prepared(a, buffer);
  InParallel(x.rows, kTokenTile, [&](int, Range tokens) {
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      Multiply(RowsOf(x, tile), aligned, RowsOf(thin, tile));
    });
  });
}

void CpuPasses::ProjectBackward(ConstMatrix x, ConstMatrix a,
                                ConstMatrix thin_gradient, Matrix x_gradient,
                                Matrix a_gradient) const {
  // The gradient of `a` is summed transposed, so that the wide side fills the
  // vectors.
  const auto add = [&](Range tokens, Range columns, Factor transposed,
                       Matrix sum) {
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const ConstMatrix gradient = RowsOf(thin_gradient, tile);
      MultiplyAdd(gradient, transposed,
                  ColumnsOf(RowsOf(x_gradient, tile), columns));
      TransposedMultiplyAdd(gradient, ColumnsOf(RowsOf(x, tile), columns), sum);
    });
  };
  if (SplitsColumns(x.rows, x.columns)) {
    InPanels(x.columns, [&](int, Range share) {
      Buffer buffers[2];
      ForEachTile(share, kPanel, [&](Range columns) {
        const Matrix sum = buffers[0].Zeros(a.columns, columns.size);
        add({0, x.rows}, columns,
            Factor::Transposed(RowsOf(a, columns), buffers[1]), sum);
        Transpose(sum, RowsOf(a_gradient, columns));
      });
    });
    return;
  }
  Buffer buffer;
  const Factor transposed = Factor::Transposed(a, buffer);
  PartialSums sums(a.columns, a.rows);
  InParallel(x.rows, kTokenTile, [&](int part, Range tokens) {
    add(tokens, {0, x.columns}, transposed, sums.Start(part));
  });
  Transpose(sums.Total(), a_gradient);
}

}  // namespace rankfold::fused::cpu
