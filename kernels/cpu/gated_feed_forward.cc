#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// One of the two layers that widen, for one thread and one panel.
class Branch {
 public:
  Branch(ConstMatrix input, ConstMatrix weights)
      : input_(input), weights_(weights) {}

  void Load(Range units) {
    panel_ = Factor::Prepared(weights_.Columns(units.begin, units.size),
                              panel_buffer_);
  }

  Matrix Expand(Range tile) {
    const Matrix hidden =
        hidden_buffer_.Aligned(tile.size, panel_.matrix.columns);
    Multiply(RowsOf(input_, tile), panel_, hidden);
    return hidden;
  }

 private:
  ConstMatrix input_, weights_;
  Factor panel_;
  Buffer panel_buffer_, hidden_buffer_;
};

}  // namespace

void CpuPasses::Forward(const GatedFeedForward& layer, Matrix output) const {
  InParallel(output.rows, kTokenTile, [&](int, Range tokens) {
    Branch gate(layer.gate_input, layer.gate);
    Branch up(layer.up_input, layer.up);
    Buffer buffer;
    Zero(RowsOf(output, tokens));
    ForEachTile(tokens, kGroup, [&](Range group) {
      ForEachTile({0, layer.down.rows}, kPanel, [&](Range units) {
        gate.Load(units);
        up.Load(units);
        const Factor down = Factor::Prepared(RowsOf(layer.down, units), buffer);
        ForEachTile(group, kTokenTile, [&](Range tile) {
          const Matrix hidden = up.Expand(tile);
          Gate(gate.Expand(tile), hidden);
          MultiplyAdd(hidden, down, RowsOf(output, tile));
        });
      });
    });
  });
}

void CpuPasses::Backward(const GatedFeedForward& layer,
                         ConstMatrix output_gradient,
                         const GatedGradients& gradients) const {
  Buffer down_buffer;
  const Matrix down_transposed = down_buffer.TransposeOf(layer.down);
  const Range gate_rows{0, layer.gate.rows};
  const Range up_rows{gate_rows.end(), layer.up.rows};
  const Range down_rows{up_rows.end(), layer.down.columns};
  PartialSums sums(down_rows.end(), layer.down.rows);
  InParallel(output_gradient.rows, kTokenTile, [&](int part, Range tokens) {
    const Matrix own = sums.Start(part);
    Branch gate(layer.gate_input, layer.gate);
    Branch up(layer.up_input, layer.up);
    Branch down(output_gradient, down_transposed);
    Buffer buffers[2];
    Zero(RowsOf(gradients.gate_input, tokens));
    Zero(RowsOf(gradients.up_input, tokens));
    ForEachTile(tokens, kGroup, [&](Range group) {
      ForEachTile({0, layer.down.rows}, kPanel, [&](Range units) {
        for (Branch* branch : {&gate, &up, &down}) branch->Load(units);
        const Factor gate_transposed =
            Factor::Transposed(ColumnsOf(layer.gate, units), buffers[0]);
        const Factor up_transposed =
            Factor::Transposed(ColumnsOf(layer.up, units), buffers[1]);
        const Matrix sum = own.Columns(units.begin, units.size);
        ForEachTile(group, kTokenTile, [&](Range tile) {
          const Matrix at_gate = gate.Expand(tile);
          const Matrix at_up = up.Expand(tile);
          const Matrix hidden = down.Expand(tile);
          GateBackward(at_gate, at_up, hidden);
          TransposedMultiplyAdd(RowsOf(output_gradient, tile), hidden,
                                RowsOf(sum, down_rows));
          TransposedMultiplyAdd(RowsOf(layer.gate_input, tile), at_gate,
                                RowsOf(sum, gate_rows));
          TransposedMultiplyAdd(RowsOf(layer.up_input, tile), at_up,
                                RowsOf(sum, up_rows));
          MultiplyAdd(at_gate, gate_transposed,
                      RowsOf(gradients.gate_input, tile));
          MultiplyAdd(at_up, up_transposed, RowsOf(gradients.up_input, tile));
        });
      });
    });
  });
  const ConstMatrix total = sums.Total();
  Copy(RowsOf(total, gate_rows), gradients.gate);
  Copy(RowsOf(total, up_rows), gradients.up);
  Transpose(RowsOf(total, down_rows), gradients.down);
}

}  // namespace rankfold::fused::cpu
