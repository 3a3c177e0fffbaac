// A block takes a tile of tokens through every panel of hidden units, which
// exist only in its shared memory.

#include "kernels/cuda/block_product.h"

namespace rankfold::fused::cuda {
namespace {

template <typename T>
struct Memory {
  Stage<T> stage;
  Tile hidden;
};

__device__ float Distribution(float x) {
  return 0.5F * erfcf(-0.70710678F * x);
}
__device__ float Gelu(float x) { return x * Distribution(x); }
__device__ float GeluSlope(float x) {
  return Distribution(x) + x * 0.39894228F * expf(-0.5F * x * x);
}

// Fills the tile with the hidden units before their GELU.
template <typename T>
__device__ void Expand(Memory<T>& memory, const FeedForward& layer,
                       Range tokens, Range units) {
  const float* bias = layer.bias + units.begin;
  BlockProduct(memory.stage, {tokens.size, units.size, layer.up.rows},
               Plain(RowsOf(layer.input, tokens)),
               Plain(layer.up.Columns(units.begin, units.size)),
               [&](int i, int j, float value) {
                 memory.hidden.at[i][j] = value + bias[j];
               });
}

template <typename T>
__global__ void ForwardKernel(FeedForward layer, Matrix output) {
  auto& memory = Shared<Memory<T>>();
  const Range tokens = TileOf(blockIdx.x, kTile, output.rows);
  for (int64_t panel = 0; panel * kTile < layer.up.columns; ++panel) {
    const Range units = TileOf(panel, kTile, layer.up.columns);
    Expand(memory, layer, tokens, units);
    BlockProduct(memory.stage, {tokens.size, output.columns, units.size},
                 Reading<true>([&](int i, int j) {
                   return Gelu(memory.hidden.at[i][j]);
                 }),
                 Plain(RowsOf(layer.down, units)),
                 AddTo(RowsOf(output, tokens)));
  }
}

template <typename T>
__global__ void BackwardKernel(FeedForward layer, ConstMatrix output_gradient,
                               FeedForwardGradients gradients) {
  auto& memory = Shared<Memory<T>>();
  Tile& hidden = memory.hidden;
  const Range tokens = TileOf(blockIdx.x, kTile, layer.input.rows);
  const ConstMatrix incoming = RowsOf(output_gradient, tokens);
  for (int64_t panel = 0; panel * kTile < layer.up.columns; ++panel) {
    const Range units = TileOf(panel, kTile, layer.up.columns);
    Expand(memory, layer, tokens, units);
    BlockProduct(
        memory.stage, {units.size, incoming.columns, tokens.size},
        Reading<false>([&](int j, int i) { return Gelu(hidden.at[i][j]); }),
        Plain(incoming), AtomicAddTo(RowsOf(gradients.down, units)));
    // From here on, the tile holds the hidden units' gradient.
    BlockProduct(memory.stage, {tokens.size, units.size, incoming.columns},
                 Plain(incoming), Transposed(RowsOf(layer.down, units)),
                 [&](int i, int j, float value) {
                   hidden.at[i][j] = value * GeluSlope(hidden.at[i][j]);
                 });
    if (Thread() < units.size) {
      float sum = 0;
      for (int i = 0; i < tokens.size; ++i) sum += hidden.at[i][Thread()];
      atomicAdd(gradients.bias.data + units.begin + Thread(), sum);
    }
    BlockProduct(memory.stage, {layer.up.rows, units.size, tokens.size},
                 Transposed(RowsOf(layer.input, tokens)), Plain(hidden.View()),
                 AtomicAddTo(gradients.up.Columns(units.begin, units.size)));
    BlockProduct(memory.stage, {tokens.size, layer.up.rows, units.size},
                 Plain(hidden.View()),
                 Transposed(layer.up.Columns(units.begin, units.size)),
                 AddTo(RowsOf(gradients.input, tokens)));
  }
}

}  // namespace

void CudaPasses::Forward(const FeedForward& layer, Matrix output) const {
  Zero(runtime_, output);
  WithOperandType(runtime_, [&]<typename T>(T) {
    Launch(runtime_, ForwardKernel<T>, Blocks(output.rows, kTile), layer,
           output);
  });
}

void CudaPasses::Backward(const FeedForward& layer, ConstMatrix output_gradient,
                          const FeedForwardGradients& gradients) const {
  for (const Matrix sum :
       {gradients.input, gradients.up, gradients.bias, gradients.down}) {
    Zero(runtime_, sum);
  }
  WithOperandType(runtime_, [&]<typename T>(T) {
    Launch(runtime_, BackwardKernel<T>, Blocks(layer.input.rows, kTile), layer,
           output_gradient, gradients);
  });
}

}  // namespace rankfold::fused::cuda
