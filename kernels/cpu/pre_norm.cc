#include "kernels/cpu/pre_norm.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

Matrix Normalised(const NormedProjection& layer, Range tile, Buffer& buffer) {
  const Matrix wide = buffer.CopyOf(RowsOf(layer.x, tile));
  Normalise(wide, layer.norm);
  return wide;
}

}  // namespace

void Forward(const NormedProjection& layer, Matrix thin) {
  Buffer a_buffer;
  const Factor a = Factor::Prepared(layer.a, a_buffer);
  InParallel(thin.rows, kTokenTile, [&](int, Range tokens) {
    Buffer buffer;
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      Multiply(Normalised(layer, tile, buffer), a, RowsOf(thin, tile));
    });
  });
}

void Backward(const NormedProjection& layer, ConstMatrix thin_gradient,
              ConstMatrix residual_gradient,
              const NormedProjectionGradients& gradients) {
  Buffer a_buffer;
  const Factor transposed = Factor::Transposed(layer.a, a_buffer);
  const Range norm_rows{0, 2};
  const Range a_rows{norm_rows.end(), layer.a.columns};
  PartialSums sums(a_rows.end(), layer.x.columns);
  InParallel(layer.x.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix own = sums.Start(part);
    Buffer buffer;
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const ConstMatrix incoming = RowsOf(thin_gradient, tile);
      const Matrix outgoing = RowsOf(gradients.x, tile);
      TransposedMultiplyAdd(incoming, Normalised(layer, tile, buffer),
                            RowsOf(own, a_rows));
      Multiply(incoming, transposed, outgoing, nullptr,
               RowsOf(residual_gradient, tile));
      NormaliseBackward(buffer.CopyOf(RowsOf(layer.x, tile)), layer.norm,
                        outgoing, outgoing, RowsOf(own, norm_rows));
      Add(RowsOf(residual_gradient, tile), outgoing);
    });
  });
  const ConstMatrix total = sums.Total();
  Copy(total.Rows(0, 1), gradients.norm);
  Transpose(RowsOf(total, a_rows), gradients.a);
}

void Forward(const ResidualExpansion& layer, Matrix output) {
  Buffer buffer;
  const Factor b = Factor::Prepared(layer.b, buffer);
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const ConstMatrix residual = RowsOf(layer.residual, tile);
      Multiply(RowsOf(layer.thin, tile), b, RowsOf(output, tile), nullptr,
               residual);
      Add(residual, RowsOf(output, tile));
    });
  });
}

void Backward(const ResidualExpansion& layer, ConstMatrix output_gradient,
              Matrix thin_gradient, Matrix b_gradient) {
  Buffer buffer;
  const Factor transposed = Factor::Transposed(layer.b, buffer);
  PartialSums sums(layer.b.rows, layer.b.columns);
  InParallel(output_gradient.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix sum = sums.Start(part);
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const ConstMatrix incoming = RowsOf(output_gradient, tile);
      Multiply(incoming, transposed, RowsOf(thin_gradient, tile));
      TransposedMultiplyAdd(RowsOf(layer.thin, tile), incoming, sum);
    });
  });
  Copy(sums.Total(), b_gradient);
}

}  // namespace rankfold::fused::cpu
