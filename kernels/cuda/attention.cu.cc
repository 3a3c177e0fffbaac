#include "kernels/cuda/attention.h"

namespace rankfold::fused::cuda {
namespace {

template <typename T, int kRank>
struct KeyMemory {
  Stretch<T, kRank> keys, values;
};

// A softmax that takes its scores in parts, and its weighted sum of the values.
template <int kRank>
struct RunningSoftmax {
  // Turns the scores into weights, which are yet to be divided by the total.
  template <int kTiles>
  __device__ void Take(Sums (&scores)[kTiles]) {
    float next[2] = {largest[0], largest[1]};
    for (const Sums& tile : scores) {
      for (int i = 0; i < 8; ++i) {
        next[RowHalf(i)] = fmaxf(next[RowHalf(i)], tile.at[i]);
      }
    }
    float decay[2];
    for (int half = 0; half < 2; ++half) {
      next[half] = LaneMax<4>(next[half]);
      decay[half] = ptx::Exp2(largest[half] - next[half]);
      largest[half] = next[half];
      totals[half] *= decay[half];
    }
    context = context.Times(decay[0], decay[1]);
    for (Sums& tile : scores) {
      for (int i = 0; i < 8; ++i) {
        tile.at[i] = ptx::Exp2(tile.at[i] - largest[RowHalf(i)]);
        totals[RowHalf(i)] += tile.at[i];
      }
    }
  }

  float largest[2] = {-INFINITY, -INFINITY};
  // Of this lane's columns.
  float totals[2] = {};
  HeadSums<kRank> context{};
};

template <typename T, int kRank, bool kRotary>
__global__ __launch_bounds__(
    kAttentionThreads<T>,
    (kAttentionBlocksTogether<T, kRank>)) void Attend(const __grid_constant__
                                                          ThinAttention layer,
                                                      Mask mask,
                                                      int heads_in_block,
                                                      float* sums) {
  using Row = BatchRow<T, kRank, kRotary>;
  constexpr int kKeyTiles = 2;
  auto& memory = Shared<KeyMemory<T, kRank>>();
  const Row row(layer);
  const int first = BlockY() * kStretch<T>;
  if (first >= row.queries) return;
  const int query = first + Warp() * kTile;
  const bool active = query < row.queries;
  const int block_end = row.KeysEnd(first, kStretch<T>);
  const int end = active ? row.KeysEnd(query, kTile) : 0;
  const auto thin =
      ThinRows<T, kRank>::Read(row.Thin(row.queries), query, Row::kQuery);
  HeadSums<kRank> mixed{};
  for (int turn = 0; turn < (kRotary ? 1 : heads_in_block); ++turn) {
    const int head = BlockZ() * heads_in_block + turn;
    const auto queries = row.Form(thin, row.Scoring(head), query);
    const uint32_t seeds[2] = {
        mask.Stream(row.TokenSeed(mask, query + RowOfHalf(0)), head),
        mask.Stream(row.TokenSeed(mask, query + RowOfHalf(1)), head)};
    RunningSoftmax<kRank> softmax;
    for (int loaded = 0; loaded < block_end; loaded += kStretch<T>) {
      if (turn == 0 || block_end > kStretch<T>) {
        row.LoadKeys(head, loaded, memory.keys, memory.values);
      }
#pragma unroll 1
      for (int at = 0; at < Least(kStretch<T>, end - loaded);
           at += kKeyTiles * kTile) {
        Sums scores[kKeyTiles];
#pragma unroll
        for (int k = 0; k < kKeyTiles; ++k) {
          scores[k] = Dots(queries, memory.keys, at + k * kTile);
        }
        if (row.HidesAny(query, loaded + at, kKeyTiles * kTile)) {
#pragma unroll
          for (int k = 0; k < kKeyTiles; ++k) {
            row.Hide(scores[k], query, loaded + at + k * kTile);
          }
        }
        softmax.Take(scores);
        if (Row::Drops(mask)) {
#pragma unroll
          for (int k = 0; k < kKeyTiles; ++k) {
            for (int i = 0; i < 8; ++i) {
              const int key = loaded + at + k * kTile + ColumnOf(i);
              if (!mask.Keeps(seeds[RowHalf(i)], key)) scores[k].at[i] = 0;
            }
          }
        }
#pragma unroll
        for (int k = 0; k < kKeyTiles; ++k) {
          softmax.context.AddWeighted(Round<T>(scores[k]), memory.values,
                                      at + k * kTile);
        }
      }
    }
    if (!active) continue;
    float inverse[2];
    for (int half = 0; half < 2; ++half) {
      inverse[half] = ptx::Reciprocal(LaneSum<4>(softmax.totals[half]));
      const int own = query + RowOfHalf(half);
      if (Lane() % 4 == 0 && own < row.queries) {
        row.State(head, own) = {softmax.largest[half], inverse[half], 0,
                                seeds[half]};
      }
    }
    mixed.AddProduct(
        softmax.context
            .Times(inverse[0] * mask.scale(), inverse[1] * mask.scale())
            .template Rounded<T>(),
        row.Operand(row.Mixing(head)));
  }
  mixed.AddTo(row.template OfQueries<float>(sums), query, 0);
}

}  // namespace

void Forward(const Queue& queue, const ThinAttention& layer, float* sums) {
  WithShape(layer, [&]<typename T, int kRank, bool kRotary>() {
    const int stretches =
        layer.layout.first_only ? 1 : Tiles(layer.longest, kStretch<T>);
    const int heads = HeadsInBlock(queue, layer, stretches);
    Launch<Attend<T, kRank, kRotary>>(
        queue,
        {dim3(layer.layout.rows(), stretches, layer.heads / heads),
         kAttentionThreads<T>, sizeof(KeyMemory<T, kRank>)},
        CostOf(layer, 2, 2), layer, Mask(layer.dropout), heads, sums);
  });
}

}  // namespace rankfold::fused::cuda
