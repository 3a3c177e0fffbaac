// Norms, with what comes just before and after them. A warp reduces a token's
// row, and then each thread takes a column through all of the block's tokens.

#include "kernels/cuda/launch.h"
#include "kernels/cuda/products.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kTokens = 16;

struct Token {
  uint32_t seed;
  float mean, inverse_deviation;
  // The means of the weighted gradient, and of that times the normalised row.
  float gradient_mean, gradient_along;
};

struct Tokens {
  Token at[kTokens];
};

// A form says how the norm's input is made, what follows the norm, and where
// the input's gradient goes.
struct ResidualForm {
  ConstMatrix y, residual;
  Mask mask;
  // May be the same as `y`.
  Matrix y_gradient;
  Matrix residual_gradient;

  __device__ float Before(int64_t i, int j, uint32_t seed) const {
    return residual.Row(i)[j] + mask.Apply(y.Row(i)[j], seed, j);
  }
  __device__ float After(float value, int j, uint32_t seed) const {
    return value;
  }
  __device__ void PassBack(int64_t i, int j, uint32_t seed,
                           float gradient) const {
    residual_gradient.Row(i)[j] = gradient;
    y_gradient.Row(i)[j] = mask.Apply(gradient, seed, j);
  }
};

struct EmbeddingForm {
  EmbeddingNorm layer;
  Mask mask;
  EmbeddingNormGradients gradients;

  __device__ float Before(int64_t i, int j, uint32_t seed) const {
    return layer.words.Row(i)[j] +
           layer.positions.Row(layer.position_ids[i])[j] +
           layer.types.Row(layer.type_ids[i])[j];
  }
  __device__ float After(float value, int j, uint32_t seed) const {
    return mask.Apply(value, seed, j);
  }
  __device__ void PassBack(int64_t i, int j, uint32_t seed,
                           float gradient) const {
    gradients.words.Row(i)[j] = gradient;
    atomicAdd(gradients.positions.Row(layer.position_ids[i]) + j, gradient);
    atomicAdd(gradients.types.Row(layer.type_ids[i]) + j, gradient);
  }
};

struct BareForm {
  struct NoMask {
    __device__ uint32_t Seed(int64_t token) const { return 0; }
  };

  ConstMatrix x;
  Matrix x_gradient;
  NoMask mask;

  __device__ float Before(int64_t i, int j, uint32_t seed) const {
    return x.Row(i)[j];
  }
  __device__ float After(float value, int j, uint32_t seed) const {
    return value;
  }
  __device__ void PassBack(int64_t i, int j, uint32_t seed,
                           float gradient) const {
    x_gradient.Row(i)[j] = gradient;
  }
};

template <typename Term>
__device__ float RowMean(int64_t width, const Term& term) {
  float sum = 0;
  for (int j = Thread() % kWarp; j < width; j += kWarp) sum += term(j);
  return WarpSum(sum) / static_cast<float>(width);
}

template <typename Form>
__device__ float Unit(const Form& form, const Token& token, int64_t i, int j) {
  return (form.Before(i, j, token.seed) - token.mean) * token.inverse_deviation;
}

// `incoming` has no rows in the forward pass.
template <typename Form>
__device__ const Tokens& Reduce(const Form& form, const NormWeights& norm,
                                Range rows, int64_t width,
                                ConstMatrix incoming) {
  auto& tokens = Shared<Tokens>();
  for (int t = Thread() / kWarp; t < rows.size; t += kThreads / kWarp) {
    const int64_t i = rows.begin + t;
    Token token{form.mask.Seed(i), 0, 1, 0, 0};
    const bool centre = norm.bias != nullptr;
    if (centre) {
      token.mean =
          RowMean(width, [&](int j) { return Unit(form, token, i, j); });
    }
    const float variance = RowMean(width, [&](int j) {
      const float centred = Unit(form, token, i, j);
      return centred * centred;
    });
    token.inverse_deviation = 1 / sqrtf(variance + norm.epsilon);
    if (incoming.rows > 0) {
      const auto weighted = [&](int j) {
        return form.After(incoming.Row(i)[j], j, token.seed) * norm.weight[j];
      };
      if (centre) token.gradient_mean = RowMean(width, weighted);
      token.gradient_along = RowMean(
          width, [&](int j) { return weighted(j) * Unit(form, token, i, j); });
    }
    if (Thread() % kWarp == 0) tokens.at[t] = token;
  }
  __syncthreads();
  return tokens;
}

template <typename Form>
__global__ void ForwardKernel(Form form, NormWeights norm, Matrix output) {
  const Range rows = TileOf(blockIdx.x, kTokens, output.rows);
  const Tokens& tokens = Reduce(form, norm, rows, output.columns, {});
  for (int j = Thread(); j < output.columns; j += kThreads) {
    const float bias = norm.bias == nullptr ? 0 : norm.bias[j];
    for (int64_t i = rows.begin; i < rows.end(); ++i) {
      const Token& token = tokens.at[i - rows.begin];
      output.Row(i)[j] = form.After(
          Unit(form, token, i, j) * norm.weight[j] + bias, j, token.seed);
    }
  }
}

template <typename Form>
__global__ void BackwardKernel(Form form, NormWeights norm,
                               ConstMatrix incoming, Matrix norm_gradient) {
  const Range rows = TileOf(blockIdx.x, kTokens, incoming.rows);
  const Tokens& tokens = Reduce(form, norm, rows, incoming.columns, incoming);
  for (int j = Thread(); j < incoming.columns; j += kThreads) {
    float weight_sum = 0;
    float bias_sum = 0;
    for (int64_t i = rows.begin; i < rows.end(); ++i) {
      const Token& token = tokens.at[i - rows.begin];
      const float unit = Unit(form, token, i, j);
      const float gradient = form.After(incoming.Row(i)[j], j, token.seed);
      weight_sum += gradient * unit;
      bias_sum += gradient;
      form.PassBack(i, j, token.seed,
                    token.inverse_deviation *
                        (gradient * norm.weight[j] - token.gradient_mean -
                         unit * token.gradient_along));
    }
    atomicAdd(norm_gradient.Row(0) + j, weight_sum);
    atomicAdd(norm_gradient.Row(1) + j, bias_sum);
  }
}

__global__ void DropKernel(ConstMatrix x, Mask mask, Matrix output) {
  const int64_t i = blockIdx.x;
  const uint32_t seed = mask.Seed(i);
  for (int j = Thread(); j < x.columns; j += kThreads) {
    output.Row(i)[j] = mask.Apply(x.Row(i)[j], seed, j);
  }
}

// Returns the wide input, which is computed into `room` if it has to be.
ConstMatrix Widen(const Runtime& runtime, const ResidualNorm& layer,
                  Matrix room) {
  if (layer.bias == nullptr) return layer.input;
  Multiply(runtime, layer.input, layer.b, room, layer.bias);
  return room;
}

}  // namespace

void CudaPasses::DropTokens(ConstMatrix x, const TokenDropout& dropout,
                            Matrix output) const {
  Launch(runtime_, DropKernel, Blocks(x.rows, 1), x, Mask(dropout), output);
}

void CudaPasses::Forward(const ResidualNorm& layer, Matrix output) const {
  Launch(runtime_, ForwardKernel<ResidualForm>, Blocks(output.rows, kTokens),
         {Widen(runtime_, layer, output),
          layer.residual,
          Mask(layer.dropout),
          {},
          {}},
         layer.norm, output);
}

void CudaPasses::Backward(const ResidualNorm& layer,
                          ConstMatrix output_gradient,
                          const ResidualNormGradients& gradients) const {
  const bool thin = layer.bias != nullptr;
  const Scratch wide(runtime_, thin ? output_gradient.rows : 0,
                     output_gradient.columns);
  Zero(runtime_, gradients.norm);
  Launch(
      runtime_, BackwardKernel<ResidualForm>,
      Blocks(output_gradient.rows, kTokens),
      {Widen(runtime_, layer, wide.view), layer.residual, Mask(layer.dropout),
       thin ? wide.view : gradients.input, gradients.residual},
      layer.norm, output_gradient, gradients.norm);
  if (!thin) return;
  MultiplyByTransposed(runtime_, wide.view, layer.b, gradients.input);
  SumOverTokens(runtime_, layer.input, wide.view, gradients.b);
  SumRows(runtime_, wide.view, gradients.bias);
}

void CudaPasses::Forward(const EmbeddingNorm& layer, Matrix output) const {
  Launch(runtime_, ForwardKernel<EmbeddingForm>, Blocks(output.rows, kTokens),
         {layer, Mask(layer.dropout), {}}, layer.norm, output);
}

void CudaPasses::Backward(const EmbeddingNorm& layer,
                          ConstMatrix output_gradient,
                          const EmbeddingNormGradients& gradients) const {
  for (const Matrix sum :
       {gradients.positions, gradients.types, gradients.norm}) {
    Zero(runtime_, sum);
  }
  Launch(runtime_, BackwardKernel<EmbeddingForm>,
         Blocks(output_gradient.rows, kTokens),
         {layer, Mask(layer.dropout), gradients}, layer.norm, output_gradient,
         gradients.norm);
}

void CudaPasses::Forward(const RmsNorm& layer, Matrix output) const {
  Launch(runtime_, ForwardKernel<BareForm>, Blocks(output.rows, kTokens),
         {layer.input, {}, {}}, layer.norm, output);
}

void CudaPasses::Backward(const RmsNorm& layer, ConstMatrix output_gradient,
                          Matrix input_gradient, Matrix norm_gradient) const {
  Zero(runtime_, norm_gradient);
  Launch(runtime_, BackwardKernel<BareForm>,
         Blocks(output_gradient.rows, kTokens),
         {layer.input, input_gradient, {}}, layer.norm, output_gradient,
         norm_gradient);
}

}  // namespace rankfold::fused::cuda
