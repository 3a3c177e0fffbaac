// The backward pass of a WideLayer. What sums over a token's row comes before
// the sublayer's middle, and what sums over the tokens comes after it. Both
// form the norm's input again, so that neither writes a wide matrix for the
// other.

#include "kernels/cuda/shared_matrix.h"

namespace rankfold::fused::cuda {
namespace {

// A lane's byte of dropout's mask has a bit for each of its entries.
__device__ bool Kept(uint32_t mask, int entry) {
  return (mask >> entry & 1) != 0;
}

// A tile of the norm's input, normalised.
__device__ Sums Normalised(Sums x, const Sums& added, uint32_t mask,
                           float scale, const TokenState (&states)[2]) {
  for (int i = 0; i < 8; ++i) {
    const TokenState& state = states[RowHalf(i)];
    if (Kept(mask, i)) x.at[i] += added.at[i] * scale;
    x.at[i] = (x.at[i] - state.mean) * state.inverse_deviation;
  }
  return x;
}

// Has a row for each 16 tokens.
__device__ Rows<const uint8_t> MaskOf(const WideLayer& layer) {
  return {layer.kept, Tiles(layer.x.rows, kTile),
          Tiles(layer.x.columns, kTile) * kWarp};
}

float ScaleOf(const TokenDropout& dropout) {
  return static_cast<float>(1 / (1 - dropout.probability));
}

// The norm's weights for a lane's columns of a tile.
__device__ Vector<float, 4> WeightsAt(const float* weights) {
  const auto left = ReadVector<2>(weights + ColumnOfQuarter(0));
  const auto right = ReadVector<2>(weights + ColumnOfQuarter(2));
  return {left.at[0], left.at[1], right.at[0], right.at[1]};
}

template <typename T, int kRank>
struct RowMemory {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kColumns = 256 / sizeof(T);
  struct Stage {
    SharedMatrix<T, kTile, kColumns> x, incoming;
    T factors[kColumns * kRank];
    float weights[kColumns];
    uint8_t kept[kColumns / kTile * kWarp];
  };

  union {
    Stage stages[3];
    SharedMatrix<float, kWarps * kTile, kRank> shares;
  };
  float means[kWarps][kTile][2];
};

// With g the weighted gradient and u the normalised row, the gradient of the
// norm's input is (g - mean(g) - u * mean(g * u)) / deviation. The means come
// only at the row's end, so each of the three terms gets a product of its own.
template <typename T, int kRank>
__global__ __launch_bounds__(
    (RowMemory<T, kRank>::kThreads),
    kRank == 32 ? (kIsBf16<T> ? 4 : 3)
                : 2) void NormGradient(WideLayer layer, float scale,
                                       Rows<const T> incoming,
                                       Rows<T> after_gradient) {
  using Memory = RowMemory<T, kRank>;
  constexpr int kWarps = Memory::kWarps;
  constexpr int kThreads = Memory::kThreads;
  constexpr int kRankTiles = kRank / kTile;
  auto& memory = Shared<Memory>();
  const Rows<const T> x = As<const T>(layer.x);
  const int first = BlockX() * kTile;
  const int padded = Tiles(x.columns, kTile) * kTile;
  const T* b =
      static_cast<const T*>(layer.operands) + layer.groups * padded * kRank;
  const auto after =
      ThinRows<T, kRank>::Read(As<const T>(layer.after), first, 0);
  const TokenState states[2] = {
      layer.states[Least(first + RowOfHalf(0), x.rows - 1)],
      layer.states[Least(first + RowOfHalf(1), x.rows - 1)]};
  Sums of_gradient[kRankTiles] = {};
  Sums of_one[kRankTiles] = {};
  Sums of_unit[kRankTiles] = {};
  float means[2][2] = {};
  Pipeline(
      memory.stages, 0, Tiles(x.columns, Memory::kColumns),
      [&](int panel, typename Memory::Stage& stage) {
        stage.x.template Fetch<kThreads>(x, first, panel * Memory::kColumns);
        stage.incoming.template Fetch<kThreads>(incoming, first,
                                                panel * Memory::kColumns);
        const int left = panel * Memory::kColumns;
        const int count = Least(Memory::kColumns, padded - left);
        FetchAll<kThreads>(stage.factors, b + left * kRank, count * kRank);
        FetchAll<kThreads>(stage.weights, layer.norm + left, count);
        FetchAll<kThreads>(stage.kept,
                           layer.kept + int64_t{2} * (BlockX() * padded + left),
                           2 * count);
      },
      [&](int panel, typename Memory::Stage& stage) {
#pragma unroll
        for (int step = 0; step < Memory::kColumns; step += kWarps * kTile) {
          const int own = step + Warp() * kTile;
          const int column = panel * Memory::kColumns + own;
          if (column >= x.columns) break;
          const uint32_t mask = stage.kept[own / kTile * kWarp + Lane()];
          const auto factors = ThinRows<T, kRank>::Read(
              Packed<T, kRank>(stage.factors), own / kTile);
          Sums unit = Normalised(stage.x.view().Read(0, own),
                                 after.Times(factors), mask, scale, states);
          Sums gradient = stage.incoming.view().Read(0, own);
          Sums one;
          const auto weights = WeightsAt(stage.weights + own);
          for (int i = 0; i < 8; ++i) {
            gradient.at[i] *= weights.at[ColumnQuarter(i)];
            means[RowHalf(i)][0] += gradient.at[i];
            means[RowHalf(i)][1] += gradient.at[i] * unit.at[i];
            one.at[i] = Kept(mask, i) ? 1 : 0;
            gradient.at[i] *= one.at[i];
            unit.at[i] *= one.at[i];
          }
#pragma unroll
          for (int r = 0; r < kRankTiles; ++r) {
            const Fragment<T> factor = Transposed(factors.at[r]);
            MultiplyAdd(of_gradient[r], Round<T>(gradient), factor);
            MultiplyAdd(of_one[r], Round<T>(one), factor);
            MultiplyAdd(of_unit[r], Round<T>(unit), factor);
          }
        }
      });
  for (int half = 0; half < 2; ++half) {
    for (int k = 0; k < 2; ++k) {
      const float sum = LaneSum<4>(means[half][k]);
      if (Lane() % 4 == 0) memory.means[Warp()][RowOfHalf(half)][k] = sum;
    }
  }
  __syncthreads();
  for (int half = 0; half < 2; ++half) {
    const int row = RowOfHalf(half);
    for (int k = 0; k < 2; ++k) {
      means[half][k] = LaneSum<4>(memory.means[Lane() % 4][row][k]) *
                       ptx::Reciprocal(static_cast<float>(x.columns));
    }
    if (Warp() == 0 && Lane() % 4 == 0 && first + row < x.rows) {
      layer.states[first + row].gradient_mean = means[half][0];
      layer.states[first + row].gradient_along = means[half][1];
    }
  }
#pragma unroll
  for (int r = 0; r < kRankTiles; ++r) {
    for (int i = 0; i < 8; ++i) {
      of_gradient[r].at[i] -= means[RowHalf(i)][0] * of_one[r].at[i] +
                              means[RowHalf(i)][1] * of_unit[r].at[i];
    }
    memory.shares.view().Write(
        Scaled(of_gradient[r], states[0].inverse_deviation * scale,
               states[1].inverse_deviation * scale),
        Warp() * kTile, r * kTile);
  }
  __syncthreads();
  for (int at = 2 * Thread(); at < kTile * kRank; at += 2 * kThreads) {
    const int row = at / kRank;
    Vector<float, 2> sum{};
    for (int warp = 0; warp < kWarps; ++warp) {
      const auto share =
          ReadVector<2>(&memory.shares.at[warp * kTile + row][at % kRank]);
      for (int k = 0; k < 2; ++k) sum.at[k] += share.at[k];
    }
    if (first + row < x.rows) {
      WriteVector(sum, after_gradient.At(first + row, at % kRank));
    }
  }
}

// A warp for each 16 tokens. Under an RMS norm, the gradient of x also has
// -x * dot(thin, its gradient) / (width * deviation^2).
template <typename T>
__global__ void RoundSums(WideLayer layer, Rows<const T> thin,
                          const float* sums, Rows<T> gradient) {
  const int first = (BlockX() * 2 + Warp()) * kTile;
  const bool scaled = layer.norm == nullptr;
  float inverse[2] = {1, 1};
  float along[2] = {};
  for (int half = 0; half < 2 && scaled; ++half) {
    inverse[half] = layer.states[Least(first + RowOfHalf(half), thin.rows - 1)]
                        .inverse_deviation;
  }
#pragma unroll 2
  for (int column = 0; column < thin.columns; column += kTile) {
    const Sums tile = ReadSums({sums, thin.rows, thin.columns}, first, column);
    if (scaled) {
      const Sums values = ReadTile(thin, first, column);
      for (int i = 0; i < 8; ++i) {
        along[RowHalf(i)] += tile.at[i] * values.at[i];
      }
    }
    WriteTile(Scaled(tile, inverse[0], inverse[1]), gradient, first, column);
  }
  if (!scaled) return;
  for (int half = 0; half < 2; ++half) {
    const float sum = LaneSum<4>(along[half]);
    if (Lane() % 4 != 0 || first + RowOfHalf(half) >= thin.rows) continue;
    layer.states[first + RowOfHalf(half)].gradient_along =
        sum * inverse[half] * inverse[half] *
        ptx::Reciprocal(static_cast<float>(layer.x.columns));
  }
}

template <typename T, int kRank, int kGroups>
struct ColumnMemory {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kTokens = 64 / sizeof(T);
  static constexpr int kColumns = kWarps * kTile;
  static constexpr bool kHoldsOperands = kRank == 32;
  struct Stage {
    SharedMatrix<T, kTokens, kColumns> x, incoming;
    SharedMatrix<T, kTokens, kRank> after;
    SharedMatrix<T, kTokens, kGroups * kRank> thin;
    TokenState states[kTokens];
    uint8_t kept[kTokens / kTile][kWarps * kWarp];
  };

  Stage stages[kRank == 32 ? 3 : 2];
};

// Over the eight lanes that have the same columns.
__device__ void AddColumnSums(const float (&own)[4], float* sums) {
  for (int quarter = 0; quarter < 4; ++quarter) {
    float sum = own[quarter];
    for (int distance = 4; distance < kWarp; distance *= 2) {
      sum += __shfl_xor_sync(0xFFFFFFFF, sum, distance);
    }
    if (Lane() < 4) atomicAdd(sums + ColumnOfQuarter(quarter), sum);
  }
}

// A warp takes 16 columns through a share of the tokens, with the gradients of
// its rows of every factor in registers.
template <typename T, int kRank, int kGroups, bool kLayerNorm>
__global__ __launch_bounds__((ColumnMemory<T, kRank, kGroups>::kThreads),
                             1) void WideGradient(WideLayer layer, float scale,
                                                  WideGradients gradients) {
  using Memory = ColumnMemory<T, kRank, kGroups>;
  using Stage = typename Memory::Stage;
  constexpr int kThreads = Memory::kThreads;
  constexpr int kRankTiles = kRank / kTile;
  const int tiles = Tiles(layer.x.columns, kTile);
  const int left = BlockX() * Memory::kColumns;
  const int own = Warp() * kTile;
  const int column = left + own;
  const bool active = column < layer.x.columns;
  const auto operands = Packed<T, kRank>(layer.operands).From(column / kTile);
  // The last is b.
  const auto stored = [&](int group) {
    return operands.From((group < kGroups ? group : layer.groups) * tiles);
  };
  ThinRows<T, kRank> held[kGroups + 1];
  for (int group = 0; group <= kGroups && active && Memory::kHoldsOperands;
       ++group) {
    held[group] = ThinRows<T, kRank>::Read(stored(group), 0);
  }
  const auto operand = [&](int group, int r) {
    return Memory::kHoldsOperands ? held[group].at[r] : stored(group)(0, r);
  };
  Vector<float, 4> weights{};
  if (kLayerNorm && active) weights = WeightsAt(layer.norm + column);
  Sums a_sums[kGroups][kRankTiles] = {};
  Sums b_sums[kRankTiles] = {};
  float weight_sums[4] = {};
  float bias_sums[4] = {};

  const auto fetch = [&](int chunk, Stage& stage) {
    const int first = chunk * Memory::kTokens;
    stage.x.template Fetch<kThreads>(As<const T>(layer.x), first, left);
    stage.incoming.template Fetch<kThreads>(As<const T>(gradients.incoming),
                                            first, left);
    stage.after.template Fetch<kThreads>(As<const T>(layer.after), first, 0);
    stage.thin.template Fetch<kThreads>(As<const T>(gradients.thin), first, 0);
    // Different warps take these two.
    if (Thread() < Memory::kTokens) {
      ptx::CopyAsync(stage.states + Thread(), layer.states + first + Thread(),
                     first + Thread() < gradients.incoming.rows);
    }
    const int piece = kThreads - 1 - Thread();
    if (kLayerNorm && piece < Memory::kTokens) {
      FetchPiece(&stage.kept[piece / 16][piece % 16 * 16], MaskOf(layer),
                 first / kTile + piece / 16,
                 left / kTile * kWarp + piece % 16 * 16);
    }
  };
  const auto take_tile = [&](Stage& stage, int row) {
    const TokenState states[2] = {stage.states[row + RowOfHalf(0)],
                                  stage.states[row + RowOfHalf(1)]};
    const Sums x = stage.x.view().Read(row, own);
    Sums gradient = stage.incoming.view().Read(row, own);
    __syncwarp();  // Lanes read for each other, and the tile is overwritten.
    Sums of_product = gradient;
    if constexpr (kLayerNorm) {
      Sums added{};
      for (int r = 0; r < kRankTiles; ++r) {
        MultiplyAdd(
            added,
            stage.after.view().template Load<Side::kLeft>(row, r * kTile),
            operand(kGroups, r));
      }
      const uint32_t mask = stage.kept[row / kTile][Thread()];
      const Sums unit = Normalised(x, added, mask, scale, states);
      for (int i = 0; i < 8; ++i) {
        const TokenState& state = states[RowHalf(i)];
        weight_sums[ColumnQuarter(i)] += gradient.at[i] * unit.at[i];
        bias_sums[ColumnQuarter(i)] += gradient.at[i];
        gradient.at[i] =
            (gradient.at[i] * weights.at[ColumnQuarter(i)] -
             state.gradient_mean - unit.at[i] * state.gradient_along) *
            state.inverse_deviation;
        of_product.at[i] = Kept(mask, i) ? gradient.at[i] : 0;
      }
    } else {
      for (int i = 0; i < 8; ++i) {
        gradient.at[i] -= x.at[i] * states[RowHalf(i)].gradient_along;
      }
    }
    const Fragment<T> turned = Transposed(Round<T>(of_product));
    const Fragment<T> turned_x =
        stage.x.view().template LoadTransposed<Side::kLeft>(row, own);
#pragma unroll
    for (int r = 0; r < kRankTiles; ++r) {
      MultiplyAdd(b_sums[r], turned,
                  stage.after.view().LoadTransposed(row, r * kTile));
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const int at = group * kRank + r * kTile;
        MultiplyAdd(gradient,
                    stage.thin.view().template Load<Side::kLeft>(row, at),
                    operand(group, r));
        MultiplyAdd(a_sums[group][r], turned_x,
                    stage.thin.view().LoadTransposed(row, at));
      }
    }
    stage.incoming.view().Write(gradient, row, own);
  };
  const int chunks = Tiles(layer.x.rows, Memory::kTokens);
  Pipeline(Shared<Memory>().stages, ShareBegin(BlockY(), gridDim.y, chunks),
           ShareBegin(BlockY() + 1, gridDim.y, chunks), fetch,
           [&](int chunk, Stage& stage) {
#pragma unroll(kRank == 32 ? 2 : 1)
             for (int row = 0; row < Memory::kTokens && active; row += kTile) {
               take_tile(stage, row);
             }
             __syncthreads();
             stage.incoming.template CopyOut<kThreads>(
                 As<T>(gradients.x), chunk * Memory::kTokens, left);
           });
  if (!active) return;
  const Rows<float> sums{gradients.operand_sums,
                         (layer.groups + 1) * tiles * kTile, kRank};
#pragma unroll
  for (int r = 0; r < kRankTiles; ++r) {
    for (int group = 0; group < kGroups; ++group) {
      AddToSums(a_sums[group][r], sums, group * tiles * kTile + column,
                r * kTile);
    }
    AddToSums(Scaled(b_sums[r], scale, scale), sums,
              layer.groups * tiles * kTile + column, r * kTile);
  }
  if constexpr (kLayerNorm) {
    AddColumnSums(weight_sums, gradients.norm_sums + column);
    AddColumnSums(bias_sums, &gradients.norm_sums[tiles * kTile + column]);
  }
}

template <int kGroups, bool kLayerNorm>
void LaunchWideGradient(const Queue& queue, const WideLayer& layer,
                        const WideGradients& gradients) {
  const int64_t rank = layer.format.rank;
  const Cost cost{
      2 * rank * Entries(layer.x) * (2 * kGroups + (kLayerNorm ? 2 : 1)),
      BytesEach(layer.format.bf16) *
          (2 * Entries(layer.x) + Entries(gradients.incoming) +
           Entries(layer.after) + Entries(gradients.thin))};
  WithFormat(layer.format, [&]<typename T, int kRank>() {
    using Memory = ColumnMemory<T, kRank, kGroups>;
    const int across = Tiles(layer.x.columns, Memory::kColumns);
    const int shares = Least(Tiles(layer.x.rows, Memory::kTokens),
                             std::max(1, queue.multiprocessors / across));
    Launch<WideGradient<T, kRank, kGroups, kLayerNorm>>(
        queue, {dim3(across, shares), Memory::kThreads, sizeof(Memory)}, cost,
        layer, ScaleOf(layer.dropout), gradients);
  });
}

}  // namespace

void NormBackward(const Queue& queue, const WideLayer& layer,
                  Activations incoming, Activations after_gradient) {
  const Cost cost{8 * Entries(layer.x) * layer.format.rank,
                  2 * BytesEach(layer.format.bf16) *
                      (Entries(layer.x) + Entries(layer.after))};
  WithFormat(layer.format, [&]<typename T, int kRank>() {
    Launch<NormGradient<T, kRank>>(
        queue,
        {dim3(Tiles(layer.x.rows, kTile)), RowMemory<T, kRank>::kThreads,
         sizeof(RowMemory<T, kRank>)},
        cost, layer, ScaleOf(layer.dropout), As<const T>(incoming),
        As<T>(after_gradient));
  });
}

void RoundThinGradient(const Queue& queue, const WideLayer& layer,
                       Activations thin, const float* sums,
                       Activations gradient) {
  const Cost cost{0, (4 + BytesEach(layer.format.bf16)) * Entries(thin)};
  WithType(layer.format.bf16, [&]<typename T>() {
    Launch<RoundSums<T>>(
        queue, {dim3(Tiles(thin.rows, int64_t{2} * kTile)), 2 * kWarp}, cost,
        layer, As<const T>(thin), sums, As<T>(gradient));
  });
}

void WideBackward(const Queue& queue, const WideLayer& layer,
                  const WideGradients& gradients) {
  const bool all = gradients.thin.columns == 3 * layer.format.rank;
  if (layer.norm != nullptr) {
    (all ? LaunchWideGradient<3, true>
         : LaunchWideGradient<1, true>)(queue, layer, gradients);
  } else {
    (all ? LaunchWideGradient<3, false>
         : LaunchWideGradient<2, false>)(queue, layer, gradients);
  }
}

}  // namespace rankfold::fused::cuda
