#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

void CpuPasses::Project(ConstMatrix x, ConstMatrix a, Matrix thin) const {
  Buffer buffer;
  const Factor aligned = Factor::Prepared(a, buffer);
  InParallel(x.rows, kTokenTile, [&](int, Range tokens) {
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      Multiply(RowsOf(x, tile), aligned, RowsOf(thin, tile));
    });
  });
}

void CpuPasses::ProjectBackward(ConstMatrix x, ConstMatrix a,
                                ConstMatrix thin_gradient, Matrix x_gradient,
                                Matrix a_gradient) const {
  Buffer buffer;
  const Factor transposed = Factor::Transposed(a, buffer);
  // Summed transposed, so that the wide side fills the vectors.
  PartialSums sums(a.columns, a.rows);
  InParallel(x.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix sum = sums.Start(part);
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const ConstMatrix gradient = RowsOf(thin_gradient, tile);
      MultiplyAdd(gradient, transposed, RowsOf(x_gradient, tile));
      TransposedMultiplyAdd(gradient, RowsOf(x, tile), sum);
    });
  });
  Transpose(sums.Total(), a_gradient);
}

}  // namespace rankfold::fused::cpu
