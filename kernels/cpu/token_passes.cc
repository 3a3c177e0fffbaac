// Passes that treat each token alone, and have no product.

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {

void CpuPasses::Forward(const RmsNorm& layer, Matrix output) const {
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      Copy(RowsOf(layer.input, tile), RowsOf(output, tile));
      Normalise(RowsOf(output, tile), layer.norm);
    });
  });
}

void CpuPasses::Backward(const RmsNorm& layer, ConstMatrix output_gradient,
                         Matrix input_gradient, Matrix norm_gradient) const {
  PartialSums sums(2, layer.input.columns);
  InParallel(layer.input.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix sum = sums.Start(part);
    Buffer buffer;
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      NormaliseBackward(buffer.CopyOf(RowsOf(layer.input, tile)), layer.norm,
                        RowsOf(output_gradient, tile),
                        RowsOf(input_gradient, tile), sum);
    });
  });
  Copy(sums.Total(), norm_gradient);
}

void CpuPasses::Forward(const Rotation& layer, Matrix output) const {
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    Rotate({RowsOf(layer.input, tokens), RowsOf(layer.cos_sin, tokens),
            layer.direction},
           RowsOf(output, tokens));
  });
}

}  // namespace rankfold::fused::cpu
