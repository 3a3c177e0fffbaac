// As feed_forward.cu.cc, but a panel is half as wide, so that the gate's units
// and the others lie side by side in one tile.

#include "kernels/cuda/block_product.h"
#include "kernels/cuda/launch.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kPanel = kTile / 2;

template <typename T>
struct GatedMemory {
  Stage<T> stage;
  Tile hidden;

  __device__ float& Gate(int i, int j) { return hidden.at[i][j]; }
  __device__ float& Up(int i, int j) { return hidden.at[i][kPanel + j]; }
  __device__ float Sigmoid(int i, int j) { return 1 / (1 + expf(-Gate(i, j))); }
  __device__ float Product(int i, int j) {
    return Gate(i, j) * Sigmoid(i, j) * Up(i, j);
  }
};

// Side 0 is the gate's, and side 1 the other.
template <typename T>
struct Side {
  __device__ Side(const Gated<T>& all, int side, Range tokens, Range units)
      : input(RowsOf(side == 0 ? all.gate_input : all.up_input, tokens)),
        weights(
            (side == 0 ? all.gate : all.up).Columns(units.begin, units.size)) {}

  MatrixView<T> input, weights;
};

template <typename T>
__device__ void Expand(GatedMemory<T>& memory, const GatedFeedForward& layer,
                       Range tokens, Range units) {
  for (int side = 0; side < 2; ++side) {
    const Side<const float> own(layer, side, tokens, units);
    BlockProduct(memory.stage, {tokens.size, units.size, own.weights.rows},
                 Plain(own.input), Plain(own.weights),
                 [&](int i, int j, float value) {
                   memory.hidden.at[i][side * kPanel + j] = value;
                 });
  }
}

template <typename T>
__global__ void ForwardKernel(const __grid_constant__ GatedFeedForward layer,
                              Matrix output) {
  auto& memory = Shared<GatedMemory<T>>();
  const Range tokens = TileOf(blockIdx.x, kTile, output.rows);
  for (int64_t panel = 0; panel * kPanel < layer.down.rows; ++panel) {
    const Range units = TileOf(panel, kPanel, layer.down.rows);
    Expand(memory, layer, tokens, units);
    BlockProduct(
        memory.stage, {tokens.size, output.columns, units.size},
        Reading<true>([&](int i, int j) { return memory.Product(i, j); }),
        Plain(RowsOf(layer.down, units)), AddTo(RowsOf(output, tokens)));
  }
}

template <typename T>
__global__ void BackwardKernel(
    const __grid_constant__ GatedFeedForward layer, ConstMatrix output_gradient,
    const __grid_constant__ GatedGradients gradients) {
  auto& memory = Shared<GatedMemory<T>>();
  const Range tokens = TileOf(blockIdx.x, kTile, output_gradient.rows);
  const ConstMatrix incoming = RowsOf(output_gradient, tokens);
  for (int64_t panel = 0; panel * kPanel < layer.down.rows; ++panel) {
    const Range units = TileOf(panel, kPanel, layer.down.rows);
    Expand(memory, layer, tokens, units);
    BlockProduct(
        memory.stage, {units.size, incoming.columns, tokens.size},
        Reading<false>([&](int j, int i) { return memory.Product(i, j); }),
        Plain(incoming), AtomicAddTo(RowsOf(gradients.down, units)));
    // From here on, the tile holds the gradients of both sides.
    BlockProduct(memory.stage, {tokens.size, units.size, incoming.columns},
                 Plain(incoming), Transposed(RowsOf(layer.down, units)),
                 [&](int i, int j, float value) {
                   const float sigmoid = memory.Sigmoid(i, j);
                   const float silu = memory.Gate(i, j) * sigmoid;
                   memory.Gate(i, j) = value * memory.Up(i, j) *
                                       (sigmoid + silu * (1 - sigmoid));
                   memory.Up(i, j) = value * silu;
                 });
    for (int side = 0; side < 2; ++side) {
      const Side<const float> own(layer, side, tokens, units);
      const Side<float> sums(gradients, side, tokens, units);
      const ConstMatrix hidden =
          memory.hidden.View().Columns(int64_t{side} * kPanel, kPanel);
      BlockProduct(memory.stage, {own.weights.rows, units.size, tokens.size},
                   Transposed(own.input), Plain(hidden),
                   AtomicAddTo(sums.weights));
      BlockProduct(memory.stage, {tokens.size, own.weights.rows, units.size},
                   Plain(hidden), Transposed(own.weights), AddTo(sums.input));
    }
  }
}

}  // namespace

void CudaPasses::Forward(const GatedFeedForward& layer, Matrix output) const {
  Zero(runtime_, output);
  WithOperandType(runtime_, [&]<typename T>(T) {
    Launch(runtime_, ForwardKernel<T>, Blocks(output.rows, kTile), layer,
           output);
  });
}

void CudaPasses::Backward(const GatedFeedForward& layer,
                          ConstMatrix output_gradient,
                          const GatedGradients& gradients) const {
  for (const Matrix sum : {gradients.gate_input, gradients.up_input,
                           gradients.gate, gradients.up, gradients.down}) {
    Zero(runtime_, sum);
  }
  WithOperandType(runtime_, [&]<typename T>(T) {
    Launch(runtime_, BackwardKernel<T>, Blocks(output_gradient.rows, kTile),
           layer, output_gradient, gradients);
  });
}

}  // namespace rankfold::fused::cuda
