#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// Adds the share of some hidden units to `sum`.
void AddUnits(const FeedForward& layer, Range share, ConstMatrix input,
              Matrix sum) {
  Buffer up_buffer;
  Buffer down_buffer;
  Buffer hidden_buffer;
  ForEachTile(share, kPanel, [&](Range units) {
    const Factor up =
        Factor::Prepared(layer.up.Columns(units.begin, units.size), up_buffer);
    const Factor down =
        Factor::Prepared(RowsOf(layer.down, units), down_buffer);
    ForEachTile({0, input.rows}, kTokenTile, [&](Range tile) {
      const Matrix hidden = hidden_buffer.Aligned(tile.size, units.size);
      Multiply(RowsOf(input, tile), up, hidden, layer.bias + units.begin);
      Gelu(hidden);
      MultiplyAdd(hidden, down, RowsOf(sum, tile));
    });
  });
}

// One thread's backward pass.
class BackwardPass {
 public:
  BackwardPass(const FeedForward& layer, ConstMatrix output_gradient)
      : layer_(layer), output_gradient_(output_gradient) {}

  // `sums` has a column for each unit, and rows for the gradients of the bias,
  // of `up`, and of `down` transposed. Both results are added to.
  void RunPanel(Range units, Range tokens, Matrix sums, Matrix input_gradient) {
    const ConstMatrix input = RowsOf(layer_.input, tokens);
    const ConstMatrix incoming = RowsOf(output_gradient_, tokens);
    const ConstMatrix panel = layer_.up.Columns(units.begin, units.size);
    const Factor up = Factor::Prepared(panel, up_);
    const Factor up_transposed = Factor::Transposed(panel, up_transposed_);
    const Factor down = Factor::Transposed(RowsOf(layer_.down, units), down_);
    ForEachTile({0, tokens.size}, kTokenTile, [&](Range tile) {
      const Matrix hidden = hidden_.Aligned(tile.size, units.size);
      const Matrix gradient = gradient_.Aligned(tile.size, units.size);
      Multiply(RowsOf(input, tile), up, hidden, layer_.bias + units.begin);
      Multiply(RowsOf(incoming, tile), down, gradient);
      GeluBackward(hidden, gradient, sums.Row(0));
      TransposedMultiplyAdd(RowsOf(incoming, tile), hidden,
                            sums.Rows(1 + panel.rows, incoming.columns));
      TransposedMultiplyAdd(RowsOf(input, tile), gradient,
                            sums.Rows(1, panel.rows));
      MultiplyAdd(gradient, up_transposed, RowsOf(input_gradient, tile));
    });
  }

 private:
  const FeedForward& layer_;
  ConstMatrix output_gradient_;
  Buffer up_, up_transposed_, down_, hidden_, gradient_;
};

void Deliver(ConstMatrix sums, Range units, const FeedForwardGradients& to) {
  Copy(sums.Rows(0, 1), to.bias.Columns(units.begin, units.size));
  Copy(sums.Rows(1, to.up.rows), to.up.Columns(units.begin, units.size));
  Transpose(sums.Rows(1 + to.up.rows, to.down.columns), RowsOf(to.down, units));
}

}  // namespace

void CpuPasses::Forward(const FeedForward& layer, Matrix output) const {
  if (SplitsColumns(layer.input.rows, layer.up.columns)) {
    PartialSums sums(output.rows, output.columns);
    InPanels(layer.up.columns, [&](int part, Range units) {
      AddUnits(layer, units, layer.input, sums.Start(part));
    });
    Copy(sums.Total(), output);
    return;
  }
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    Buffer buffer;
    ForEachTile(tokens, kGroup, [&](Range group) {
      const Matrix sum = buffer.Zeros(group.size, output.columns);
      AddUnits(layer, {0, layer.up.columns}, RowsOf(layer.input, group), sum);
      Copy(sum, RowsOf(output, group));
    });
  });
}

void CpuPasses::Backward(const FeedForward& layer, ConstMatrix output_gradient,
                         const FeedForwardGradients& gradients) const {
  const ConstMatrix& input = layer.input;
  const int64_t sum_rows = 1 + layer.up.rows + layer.down.columns;
  if (SplitsColumns(layer.input.rows, layer.up.columns)) {
    PartialSums thin_sums(input.rows, input.columns);
    InPanels(layer.up.columns, [&](int part, Range share) {
      const Matrix thin = thin_sums.Start(part);
      BackwardPass pass(layer, output_gradient);
      Buffer buffer;
      ForEachTile(share, kPanel, [&](Range units) {
        const Matrix sums = buffer.Zeros(sum_rows, units.size);
        pass.RunPanel(units, {0, input.rows}, sums, thin);
        Deliver(sums, units, gradients);
      });
    });
    Copy(thin_sums.Total(), gradients.input);
    return;
  }
  const Range all{0, layer.up.columns};
  PartialSums sums(sum_rows, all.size);
  InParallel(input.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix own = sums.Start(part);
    BackwardPass pass(layer, output_gradient);
    Buffer buffer;
    ForEachTile(tokens, kGroup, [&](Range group) {
      const Matrix thin = buffer.Zeros(group.size, input.columns);
      ForEachTile(all, kPanel, [&](Range units) {
        pass.RunPanel(units, group, own.Columns(units.begin, units.size), thin);
      });
      Copy(thin, RowsOf(gradients.input, group));
    });
  });
  Deliver(sums.Total(), all, gradients);
}

}  // namespace rankfold::fused::cpu
