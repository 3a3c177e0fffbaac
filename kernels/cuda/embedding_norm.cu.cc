#include "kernels/cuda/mask.h"
#include "kernels/cuda/numbers.h"
#include "kernels/gpu_limits.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
// Of a block of the backward pass.
constexpr int kTokens = 16;

using Four = Vector<float, 4>;

// The three rows that a token's input is the sum of.
template <typename T>
struct Terms {
  __device__ Terms(const EmbeddingLayer& layer, int token)
      : words(As<const T>(layer.words).At(token, 0)),
        position(layer.positions +
                 layer.position_ids[token] * layer.words.columns),
        type(layer.types + layer.type_ids[token] * layer.words.columns) {}

  template <int kSize>
  __device__ Vector<float, kSize> Sum(int column) const {
    auto sum = ReadVector<kSize>(words + column);
    const auto first = ReadVector<kSize>(position + column);
    const auto second = ReadVector<kSize>(type + column);
    for (int i = 0; i < kSize; ++i) sum.at[i] += first.at[i] + second.at[i];
    return sum;
  }

  const T* words;
  const float *position, *type;
};

// A warp takes the layer norm of one row, which it gets from read(column) and
// gives to write(column, values), eight entries at a time.
template <typename ReadEight, typename WriteEight>
__device__ TokenState NormaliseRow(int width, const NormWeights& norm,
                                   const ReadEight& read,
                                   const WriteEight& write) {
  constexpr int kPieces = kMostNormWidth / (8 * kWarp);
  Eight row[kPieces];
  const auto for_each_piece = [&](const auto& visit) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int column = (piece * kWarp + Lane()) * 8;
      if (column < width) visit(row[piece], column);
    }
  };
  const float share = ptx::Reciprocal(static_cast<float>(width));
  float sum = 0;
  for_each_piece([&](Eight& values, int column) {
    values = read(column);
    for (const float value : values.at) sum += value;
  });
  const float mean = LaneSum(sum) * share;
  float squares = 0;
  for_each_piece([&](Eight& values, int) {
    for (float& value : values.at) {
      value -= mean;
      squares += value * value;
    }
  });
  const float inverse = rsqrtf(LaneSum(squares) * share + norm.epsilon);
  for_each_piece([&](Eight& values, int column) {
    const Eight weight = ReadVector<8>(norm.weight + column);
    const Eight bias = ReadVector<8>(norm.bias + column);
    for (int i = 0; i < 8; ++i) {
      values.at[i] = values.at[i] * inverse * weight.at[i] + bias.at[i];
    }
    write(column, values);
  });
  return {mean, inverse};
}

// A warp for each token.
template <typename T>
__global__ void NormaliseEmbeddings(EmbeddingLayer layer, Mask mask,
                                    Rows<T> output) {
  const int token = BlockX() * kWarps + Warp();
  if (token >= output.rows) return;
  const Terms<T> terms(layer, token);
  const uint32_t seed = mask.Seed(token);
  const TokenState state = NormaliseRow(
      output.columns, layer.norm,
      [&](int column) { return terms.template Sum<8>(column); },
      [&](int column, Eight values) {
        for (int i = 0; i < 8; ++i) {
          values.at[i] = mask.Apply(values.at[i], seed, column + i);
        }
        WriteVector(values, output.At(token, column));
      });

  if (Lane() == 0) layer.states[token] = state;
}

// Four entries of a token's normalised row, and of its gradient before dropout.
template <typename T>
struct Piece {
  __device__ Piece(const Terms<T>& terms, const T* incoming, const Mask& mask,
                   const TokenState& state, uint32_t seed, int column)
      : unit(terms.template Sum<4>(column)),
        gradient(ReadVector<4>(incoming + column)) {
    for (int i = 0; i < 4; ++i) {
      unit.at[i] = (unit.at[i] - state.mean) * state.inverse_deviation;
      gradient.at[i] = mask.Apply(gradient.at[i], seed, column + i);
    }
  }

  Four unit, gradient;
};

__device__ void Add(const Four& values, float* sums) {
  ptx::AtomicAdd4(sums, values.at[0], values.at[1], values.at[2], values.at[3]);
}

template <typename T>
struct Token {
  Terms<T> terms;
  TokenState state;
  uint32_t seed;
};

// A warp reduces a token's row, and then each thread takes four columns through
// all of the block's tokens.
template <typename T>
__global__ void EmbeddingGradient(EmbeddingLayer layer, Mask mask,
                                  EmbeddingGradients gradients) {
  auto& tokens = Shared<Token<T>[kTokens]>();
  const Rows<const T> incoming = As<const T>(gradients.incoming);
  const int first = BlockX() * kTokens;
  const int count = Least(kTokens, incoming.rows - first);
  for (int t = Warp(); t < count; t += kWarps) {
    Token<T> token{
        {layer, first + t}, layer.states[first + t], mask.Seed(first + t)};
    float sums[2] = {};
#pragma unroll 3
    for (int column = 4 * Lane(); column < incoming.columns;
         column += 4 * kWarp) {
      const Piece<T> piece(token.terms, incoming.At(first + t, 0), mask,
                           token.state, token.seed, column);
      const Four weight = ReadVector<4>(layer.norm.weight + column);
      for (int i = 0; i < 4; ++i) {
        sums[0] += piece.gradient.at[i] * weight.at[i];
        sums[1] += piece.gradient.at[i] * weight.at[i] * piece.unit.at[i];
      }
    }
    const float share = ptx::Reciprocal(static_cast<float>(incoming.columns));
    token.state.gradient_mean = LaneSum(sums[0]) * share;
    token.state.gradient_along = LaneSum(sums[1]) * share;
    if (Lane() == 0) tokens[t] = token;
  }
  __syncthreads();
  static_assert(4 * kThreads >= kMostNormWidth);
  const int column = 4 * Thread();
  if (column >= incoming.columns) return;
  const Four weight = ReadVector<4>(layer.norm.weight + column);
  Four weight_sum{};
  Four bias_sum{};
  Four type_sum{};
  for (int t = 0; t < count; ++t) {
    const auto [terms, state, seed] = tokens[t];
    Piece<T> piece(terms, incoming.At(first + t, 0), mask, state, seed, column);
    for (int i = 0; i < 4; ++i) {
      float& gradient = piece.gradient.at[i];
      weight_sum.at[i] += gradient * piece.unit.at[i];
      bias_sum.at[i] += gradient;
      gradient = (gradient * weight.at[i] - state.gradient_mean -
                  piece.unit.at[i] * state.gradient_along) *
                 state.inverse_deviation;
      type_sum.at[i] += gradient;
    }
    WriteVector(piece.gradient, As<T>(gradients.words).At(first + t, column));
    Add(piece.gradient,
        gradients.positions + (terms.position - layer.positions) + column);
    // Neighbours mostly have the same type.
    if (t + 1 < count && tokens[t + 1].terms.type == terms.type) continue;
    Add(type_sum, gradients.types + (terms.type - layer.types) + column);
    type_sum = {};
  }
  Add(weight_sum, gradients.weight + column);
  Add(bias_sum, gradients.bias + column);
}

}  // namespace

void Forward(const Queue& queue, const EmbeddingLayer& layer,
             Activations output) {
  WithType(layer.bf16, [&]<typename T>() {
    Launch<NormaliseEmbeddings<T>>(
        queue, {dim3(Tiles(output.rows, kWarps)), kThreads},
        {0, 2 * BytesEach(layer.bf16) * Entries(output)}, layer,
        Mask(layer.dropout), As<T>(output));
  });
}

void Backward(const Queue& queue, const EmbeddingLayer& layer,
              const EmbeddingGradients& gradients) {
  WithType(layer.bf16, [&]<typename T>() {
    Launch<EmbeddingGradient<T>>(
        queue,
        {dim3(Tiles(layer.words.rows, kTokens)), kThreads,
         kTokens * sizeof(Token<T>)},
        {0, 3 * BytesEach(layer.bf16) * Entries(layer.words)}, layer,
        Mask(layer.dropout), gradients);
  });
}

}  // namespace rankfold::fused::cuda
