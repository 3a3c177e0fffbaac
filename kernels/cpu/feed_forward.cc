#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// One thread's backward pass.
class BackwardPass {
 public:
  // `sums` has rows for the gradients of the bias, of `up`, and of `down`
  // transposed.
  BackwardPass(const FeedForward& layer, ConstMatrix up_transposed,
               ConstMatrix down_transposed, Matrix sums)
      : layer_(layer),
        up_transposed_(up_transposed),
        down_transposed_(down_transposed),
        sums_(sums) {}

  void Run(ConstMatrix input, ConstMatrix output_gradient,
           Matrix input_gradient) {
    const Matrix thin = thin_.Zeros(input.rows, input.columns);
    ForEachTile({0, layer_.up.columns}, kPanel, [&](Range units) {
      RunPanel(units, input, output_gradient, thin);
    });
    Copy(thin, input_gradient);
  }

 private:
  void RunPanel(Range units, ConstMatrix input, ConstMatrix output_gradient,
                Matrix input_gradient) {
    const Matrix up = up_.CopyOf(layer_.up.Columns(units.begin, units.size));
    const Matrix down =
        down_.CopyOf(down_transposed_.Columns(units.begin, units.size));
    const Matrix sums = sums_.Columns(units.begin, units.size);
    ForEachTile({0, input.rows}, kTokenTile, [&](Range tile) {
      const Matrix hidden = hidden_.Aligned(tile.size, units.size);
      const Matrix gradient = gradient_.Aligned(tile.size, units.size);
      Multiply(RowsOf(input, tile), up, hidden, layer_.bias + units.begin);
      Multiply(RowsOf(output_gradient, tile), down, gradient);
      GeluBackward(hidden, gradient, sums.Row(0));
      TransposedMultiplyAdd(RowsOf(output_gradient, tile), hidden,
                            sums.Rows(1 + up.rows, down.rows));
      TransposedMultiplyAdd(RowsOf(input, tile), gradient,
                            sums.Rows(1, up.rows));
      MultiplyAdd(gradient, RowsOf(up_transposed_, units),
                  RowsOf(input_gradient, tile));
    });
  }

  const FeedForward& layer_;
  ConstMatrix up_transposed_;
  ConstMatrix down_transposed_;
  Matrix sums_;
  Buffer up_, down_, hidden_, gradient_, thin_;
};

}  // namespace

void CpuPasses::Forward(const FeedForward& layer, Matrix output) const {
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    Buffer up_buffer;
    Buffer hidden_buffer;
    Buffer sum_buffer;
    ForEachTile(tokens, kGroup, [&](Range group) {
      const ConstMatrix input = RowsOf(layer.input, group);
      const Matrix sum = sum_buffer.Zeros(group.size, output.columns);
      ForEachTile({0, layer.up.columns}, kPanel, [&](Range units) {
        const Matrix up =
            up_buffer.CopyOf(layer.up.Columns(units.begin, units.size));
        ForEachTile({0, group.size}, kTokenTile, [&](Range tile) {
          const Matrix hidden = hidden_buffer.Aligned(tile.size, units.size);
          Multiply(RowsOf(input, tile), up, hidden, layer.bias + units.begin);
          Gelu(hidden);
          MultiplyAdd(hidden, RowsOf(layer.down, units), RowsOf(sum, tile));
        });
      });
      Copy(sum, RowsOf(output, group));
    });
  });
}

void CpuPasses::Backward(const FeedForward& layer, ConstMatrix output_gradient,
                         const FeedForwardGradients& gradients) const {
  Buffer up_buffer;
  Buffer down_buffer;
  const Matrix up_transposed = up_buffer.TransposeOf(layer.up);
  const Matrix down_transposed = down_buffer.TransposeOf(layer.down);
  PartialSums sums(1 + layer.up.rows + layer.down.columns, layer.up.columns);
  InParallel(layer.input.rows, kTokenTile, [&](int part, Range tokens) {
    BackwardPass pass(layer, up_transposed, down_transposed, sums.Start(part));
    ForEachTile(tokens, kGroup, [&](Range group) {
      pass.Run(RowsOf(layer.input, group), RowsOf(output_gradient, group),
               RowsOf(gradients.input, group));
    });
  });
  const ConstMatrix total = sums.Total();
  Copy(total.Rows(0, 1), gradients.bias);
  Copy(total.Rows(1, layer.up.rows), gradients.up);
  Transpose(total.Rows(1 + layer.up.rows, layer.down.columns), gradients.down);
}

}  // namespace rankfold::fused::cpu
