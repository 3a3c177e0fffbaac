#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/token_dropout.h"

namespace rankfold::fused::cpu {
namespace {

void SumBeforeNorm(const ResidualNorm& layer, Factor b, Range tile,
                   RowDropout dropout, Matrix sum) {
  ConstMatrix wide = RowsOf(layer.input, tile);
  if (layer.bias != nullptr) {
    Multiply(wide, b, sum, layer.bias, RowsOf(layer.residual, tile));
    wide = sum;
  }
  // A row at a time, so that it stays in the first-level cache.
  for (int64_t i = 0; i < tile.size; ++i) {
    Drop(wide.Rows(i, 1), dropout.From(i), sum.Rows(i, 1));
    Add(layer.residual.Rows(tile.begin + i, 1), sum.Rows(i, 1));
  }
}

}  // namespace

void CpuPasses::DropTokens(ConstMatrix x, const TokenDropout& dropout,
                           Matrix output) const {
  InParallel(x.rows, kTokenTile, [&](int, Range tokens) {
    DropoutSeeds seeds(dropout);
    Drop(RowsOf(x, tokens), seeds.For(tokens), RowsOf(output, tokens));
  });
}

void CpuPasses::Forward(const ResidualNorm& layer, Matrix output) const {
  Buffer b_buffer;
  const Factor b = Factor::Prepared(layer.b, b_buffer);
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    DropoutSeeds seeds(layer.dropout);
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const Matrix sum = RowsOf(output, tile);
      SumBeforeNorm(layer, b, tile, seeds.For(tile), sum);
      Normalise(sum, layer.norm);
    });
  });
}

void CpuPasses::Backward(const ResidualNorm& layer, ConstMatrix output_gradient,
                         const ResidualNormGradients& gradients) const {
  const int64_t width = output_gradient.columns;
  const int64_t rank = layer.b.rows;
  Buffer b_buffer;
  Buffer transposed_buffer;
  const Factor b = Factor::Prepared(layer.b, b_buffer);
  const Factor b_transposed = Factor::Transposed(layer.b, transposed_buffer);
  // The norm's two rows, the bias, then b.
  PartialSums sums(3 + rank, width);
  InParallel(output_gradient.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix own = sums.Start(part);
    DropoutSeeds seeds(layer.dropout);
    Buffer buffer;
    ForEachTile(tokens, kTokenTile, [&](Range tile) {
      const RowDropout dropout = seeds.For(tile);
      const Matrix wide = buffer.Aligned(tile.size, width);
      const Matrix residual = RowsOf(gradients.residual, tile);
      SumBeforeNorm(layer, b, tile, dropout, wide);
      NormaliseBackward(wide, layer.norm, RowsOf(output_gradient, tile),
                        residual, own.Rows(0, 2));
      if (layer.bias == nullptr) {
        Drop(residual, dropout, RowsOf(gradients.input, tile));
        return;
      }
      Drop(residual, dropout, wide);
      Add(wide, {own.Row(2), tile.size, width, 0});
      Multiply(wide, b_transposed, RowsOf(gradients.input, tile));
      TransposedMultiplyAdd(RowsOf(layer.input, tile), wide, own.Rows(3, rank));
    });
  });
  const ConstMatrix total = sums.Total();
  Copy(total.Rows(0, 2), gradients.norm);
  if (layer.bias == nullptr) return;
  Copy(total.Rows(2, 1), gradients.bias);
  Copy(total.Rows(3, rank), gradients.b);
}

}  // namespace rankfold::fused::cpu
