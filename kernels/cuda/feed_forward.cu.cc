// The middle of a feed-forward layer. Its hidden units exist only in registers.

#include "kernels/cuda/shared_matrix.h"

namespace rankfold::fused::cuda {
namespace {

struct Activated {
  float value, slope;
};

template <typename T>
__device__ Activated Gelu(float x) {
  const float square = x * x;
  if constexpr (kIsBf16<T>) {
    // The tanh form, which is within 5e-4.
    const float t = ptx::Tanh(x * (0.79788456F + 0.03567741F * square));
    const float share = 0.5F + 0.5F * t;
    return {x * share,
            share + x * (1 - t * t) * (0.39894228F + 0.05351611F * square)};
  } else {
    // Abramowitz and Stegun's 7.1.26, which is within 2e-7.
    const float t = ptx::Reciprocal(1 + 0.23164189F * fabsf(x));
    const float bell = ptx::Exp2(-0.72134752F * square);
    const float tail =
        bell * t *
        (0.127414796F +
         t * (-0.142248368F +
              t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F))));
    const float share = x < 0 ? tail : 1 - tail;
    return {x * share, share + x * bell * 0.39894228F};
  }
}

template <typename T>
__device__ Activated Silu(float x) {
  const float share = kIsBf16<T>
                          ? 0.5F + 0.5F * ptx::Tanh(0.5F * x)
                          : ptx::Reciprocal(1 + ptx::Exp2(-1.44269504F * x));
  return {x * share, share + x * share * (1 - share)};
}

// Returns the activations, and leaves their slopes in `hidden`.
template <typename T, int kGroups>
__device__ Sums Activate(Sums (&hidden)[kGroups]) {
  Sums values;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if constexpr (kGroups == 1) {
      const Activated one = Gelu<T>(hidden[0].at[i]);
      values.at[i] = one.value;
      hidden[0].at[i] = one.slope;
    } else {
      const Activated gate = Silu<T>(hidden[0].at[i]);
      values.at[i] = gate.value * hidden[1].at[i];
      hidden[0].at[i] = gate.slope * hidden[1].at[i];
      hidden[1].at[i] = gate.value;
    }
  }
  return values;
}

// Of each operand.
constexpr int PaddedTiles(int hidden) {
  return Tiles(hidden, ThinFeedForward::kRowUnit) *
         (ThinFeedForward::kRowUnit / kTile);
}

template <typename T, int kRank, int kGroups>
struct ForwardMemory {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kTokenTiles = kIsBf16<T> && kRank == 32 ? 2 : 1;
  static constexpr int kTokens = kWarps * kTokenTiles * kTile;
  // Of an operand, in a stage.
  static constexpr int kEntries = 4096 / sizeof(T);
  static constexpr int kUnits = kEntries / kRank;
  struct alignas(16) Stage {
    T operands[kGroups + 1][kEntries];
  };

  Stage stages[3];
};

// A warp takes its tokens through a share of the hidden units.
template <typename T, int kRank, int kGroups>
__global__ __launch_bounds__((ForwardMemory<T, kRank, kGroups>::kThreads),
                             2) void FeedForwardMiddle(ThinFeedForward layer,
                                                       float* sums) {
  using Memory = ForwardMemory<T, kRank, kGroups>;
  using Stage = typename Memory::Stage;
  constexpr int kRankTiles = kRank / kTile;
  const Rows<const T> thin = As<const T>(layer.thin);
  const int first =
      BlockX() * Memory::kTokens + Warp() * Memory::kTokenTiles * kTile;
  ThinRows<T, kRank> inputs[Memory::kTokenTiles][kGroups];
  Sums outputs[Memory::kTokenTiles][kRankTiles] = {};
#pragma unroll
  for (int m = 0; m < Memory::kTokenTiles; ++m) {
    for (int group = 0; group < kGroups; ++group) {
      inputs[m][group] =
          ThinRows<T, kRank>::Read(thin, first + m * kTile, group * kRank);
    }
  }
  const auto fetch = [&](int panel, Stage& stage) {
    for (int group = 0; group <= kGroups; ++group) {
      const auto* all = static_cast<const T*>(
          group < kGroups ? layer.operands : layer.transposed);
      FetchAll<Memory::kThreads>(
          stage.operands[group],
          all + (group * PaddedTiles(layer.hidden) * kTile * kRank +
                 panel * Memory::kEntries),
          Memory::kEntries);
    }
  };
  const auto take_panel = [&](int, Stage& stage) {
    const Packed<T, kRank> down(stage.operands[kGroups]);
#pragma unroll
    for (int tile = 0; tile < Memory::kUnits / kTile; ++tile) {
#pragma unroll
      for (int m = 0; m < Memory::kTokenTiles; ++m) {
        Sums hidden[kGroups];
        for (int group = 0; group < kGroups; ++group) {
          hidden[group] = inputs[m][group].Times(
              Packed<T, kRank>(stage.operands[group]), tile);
        }
        const Fragment<T> values = Round<T>(Activate<T>(hidden));
        for (int r = 0; r < kRankTiles; ++r) {
          MultiplyAdd(outputs[m][r], values, down(tile, r));
        }
      }
    }
  };
  const int panels = Tiles(layer.hidden, Memory::kUnits);
  Pipeline(Shared<Memory>().stages, ShareBegin(BlockY(), gridDim.y, panels),
           ShareBegin(BlockY() + 1, gridDim.y, panels), fetch, take_panel);
#pragma unroll
  for (int m = 0; m < Memory::kTokenTiles; ++m) {
    for (int r = 0; r < kRankTiles; ++r) {
      AddToSums(outputs[m][r], {sums, thin.rows, kRank}, first + m * kTile,
                r * kTile);
    }
  }
}

template <typename T, int kRank, int kGroups>
struct BackwardMemory {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kUnitTiles = kRank == 32 && kGroups == 1 ? 2 : 1;
  static constexpr int kBlocksTogether = 2;
  static constexpr bool kHoldsOperands = kRank == 32;
  static constexpr int kUnits = kWarps * kUnitTiles * kTile;
  static constexpr int kTokens = 4096 / (sizeof(T) * kRank);
  struct Stage {
    SharedMatrix<T, kTokens, kGroups * kRank> thin;
    SharedMatrix<T, kTokens, kRank> incoming;
  };

  Stage stages[2];
  SharedMatrix<T, kUnits, kTokens> hidden_gradient[kGroups];
};

// A warp takes its hidden units through a share of the tokens, with the units
// as rows and the gradients of their weights in registers. The input's gradient
// sums over the units, so for that the warps swap tiles in shared memory.
template <typename T, int kRank, int kGroups>
__global__ __launch_bounds__(
    (BackwardMemory<T, kRank, kGroups>::kThreads),
    (BackwardMemory<T, kRank, kGroups>::
         kBlocksTogether)) void FeedForwardGradient(ThinFeedForward layer,
                                                    ThinGradients gradients) {
  using Memory = BackwardMemory<T, kRank, kGroups>;
  using Stage = typename Memory::Stage;
  constexpr int kRankTiles = kRank / kTile;
  constexpr int kUnitTiles = Memory::kUnitTiles;
  auto& memory = Shared<Memory>();
  const Rows<const T> thin = As<const T>(layer.thin);
  const int padded = PaddedTiles(layer.hidden);
  const int block_tile = BlockX() * (Memory::kUnits / kTile);
  const int own = Warp() * kUnitTiles;
  const auto operands = Packed<T, kRank>(layer.operands).From(block_tile + own);
  const auto turned = Packed<T, kRank>(layer.transposed).From(block_tile);
  // The last is for `down`.
  Sums sums[kUnitTiles][kGroups + 1][kRankTiles] = {};

  ThinRows<T, kRank> held[kUnitTiles][kGroups + 1];
  for (int u = 0; u < kUnitTiles && Memory::kHoldsOperands; ++u) {
    for (int group = 0; group <= kGroups; ++group) {
      held[u][group] =
          ThinRows<T, kRank>::Read(operands.From(group * padded), u);
    }
  }
  const auto operand = [&](int u, int group, int r) {
    return Memory::kHoldsOperands ? held[u][group].at[r]
                                  : operands.From(group * padded)(u, r);
  };

  const auto take_tile = [&](Stage& stage, int row) {
    const auto view_of = [&](int group) {
      SharedView<T> view = stage.thin.view();
      view.data += group * kRank;
      return group < kGroups ? view : stage.incoming.view();
    };
    Sums hidden[kUnitTiles][kGroups] = {};
    Sums incoming[kUnitTiles] = {};
#pragma unroll
    for (int group = 0; group <= kGroups; ++group) {
#pragma unroll
      for (int r = 0; r < kRankTiles; ++r) {
        const Fragment<T> tokens = view_of(group).Load(row, r * kTile);
        for (int u = 0; u < kUnitTiles; ++u) {
          MultiplyAdd(group < kGroups ? hidden[u][group] : incoming[u],
                      operand(u, group, r), tokens);
        }
      }
    }
    Fragment<T> rounded[kUnitTiles][kGroups + 1];
#pragma unroll
    for (int u = 0; u < kUnitTiles; ++u) {
      rounded[u][kGroups] = Round<T>(Activate<T>(hidden[u]));
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        Sums& gradient = hidden[u][group];
        for (int i = 0; i < 8; ++i) gradient.at[i] *= incoming[u].at[i];
        rounded[u][group] = Round<T>(gradient);
        memory.hidden_gradient[group].view().Write(gradient, (own + u) * kTile,
                                                   row);
      }
    }
#pragma unroll
    for (int group = 0; group <= kGroups; ++group) {
#pragma unroll
      for (int r = 0; r < kRankTiles; ++r) {
        const Fragment<T> tokens =
            view_of(group).LoadTransposed(row, r * kTile);
        for (int u = 0; u < kUnitTiles; ++u) {
          MultiplyAdd(sums[u][group][r], rounded[u][group], tokens);
        }
      }
    }
  };
  const auto pass_back = [&](int first) {
    constexpr int kAcross = kGroups * kRankTiles;
#pragma unroll 1
    for (int tile = Warp(); tile < Memory::kTokens / kTile * kAcross;
         tile += Memory::kWarps) {
      const int row = tile / kAcross * kTile;
      const int group = tile % kAcross / kRankTiles;
      // Two chains of products hide each other's latency.
      Sums chains[2] = {};
#pragma unroll
      for (int k = 0; k < Memory::kUnits / kTile; ++k) {
        MultiplyAdd(chains[k % 2],
                    memory.hidden_gradient[group]
                        .view()
                        .template LoadTransposed<Side::kLeft>(k * kTile, row),
                    turned.From(group * padded)(k, tile % kRankTiles));
      }
      for (int i = 0; i < 8; ++i) chains[0].at[i] += chains[1].at[i];
      AddToSums(chains[0], {gradients.thin_sums, thin.rows, thin.columns},
                first + row, tile % kAcross * kTile);
    }
  };
  const int chunks = Tiles(thin.rows, Memory::kTokens);
  Pipeline(
      memory.stages, ShareBegin(BlockY(), gridDim.y, chunks),
      ShareBegin(BlockY() + 1, gridDim.y, chunks),
      [&](int chunk, Stage& stage) {
        const int first = chunk * Memory::kTokens;
        stage.thin.template Fetch<Memory::kThreads>(thin, first, 0);
        stage.incoming.template Fetch<Memory::kThreads>(
            As<const T>(gradients.incoming), first, 0);
      },
      [&](int chunk, Stage& stage) {
#pragma unroll(kIsBf16<T>&& kRank == 32 ? 4 : 1)
        for (int row = 0; row < Memory::kTokens; row += kTile) {
          take_tile(stage, row);
        }
        __syncthreads();
        pass_back(chunk * Memory::kTokens);
      });
  const Rows<float> all{gradients.operand_sums, (kGroups + 1) * padded * kTile,
                        kRank};
#pragma unroll
  for (int u = 0; u < kUnitTiles; ++u) {
#pragma unroll
    for (int group = 0; group <= kGroups; ++group) {
      for (int r = 0; r < kRankTiles; ++r) {
        AddToSums(sums[u][group][r], all,
                  (group * padded + block_tile + own + u) * kTile, r * kTile);
      }
    }
  }
}

template <typename Visit>
void WithShape(const ThinFeedForward& layer, const Visit& visit) {
  WithFormat(layer.format, [&]<typename T, int kRank>() {
    if (layer.thin.columns == kRank) {
      visit.template operator()<T, kRank, 1>();
    } else {
      visit.template operator()<T, kRank, 2>();
    }
  });
}

// Given so many products with each group's factor, and with `down`.
Cost CostOf(const ThinFeedForward& layer, int64_t inner, int64_t outer) {
  const int64_t columns =
      inner * layer.thin.columns + outer * layer.format.rank;
  return {2 * columns * layer.thin.rows * layer.hidden,
          BytesEach(layer.format.bf16) * columns *
              (layer.thin.rows + layer.hidden)};
}

}  // namespace

void Forward(const Queue& queue, const ThinFeedForward& layer, float* sums) {
  WithShape(layer, [&]<typename T, int kRank, int kGroups>() {
    using Memory = ForwardMemory<T, kRank, kGroups>;
    const int down = Tiles(layer.thin.rows, Memory::kTokens);
    // Each share adds to the whole result, so none is very small.
    const int shares =
        Least(Tiles(layer.hidden, int64_t{4} * kTile),
              std::max(1, 4 * queue.multiprocessors / std::max(down, 1)));
    Launch<FeedForwardMiddle<T, kRank, kGroups>>(
        queue, {dim3(down, shares), Memory::kThreads, sizeof(Memory)},
        CostOf(layer, 1, 1), layer, sums);
  });
}

void Backward(const Queue& queue, const ThinFeedForward& layer,
              const ThinGradients& gradients) {
  WithShape(layer, [&]<typename T, int kRank, int kGroups>() {
    using Memory = BackwardMemory<T, kRank, kGroups>;
    const int across = Tiles(layer.hidden, Memory::kUnits);
    const int shares = Least(
        Tiles(layer.thin.rows, Memory::kTokens),
        std::max(1, Memory::kBlocksTogether * queue.multiprocessors / across));
    Launch<FeedForwardGradient<T, kRank, kGroups>>(
        queue, {dim3(across, shares), Memory::kThreads, sizeof(Memory)},
        CostOf(layer, 3, 2), layer, gradients);
  });
}

}  // namespace rankfold::fused::cuda
