// With p the softmax, w the weights after dropout and g their gradient, the
// scores' gradient is w * g - p * sum(w * g). One kernel sums it over the keys,
// and a second over the queries, so neither passes a score between warps.

#include "kernels/cuda/attention.h"

namespace rankfold::fused::cuda {
namespace {

// Scores are in units of this.
constexpr float kLog2 = 0.69314718F;

// Adds transpose(left) * right to the sums for an operand. Its tiles go to the
// warps in turn, from `first_warp`.
template <typename T, int kRank>
__device__ void AddOverTokens(Stretch<T, kRank>& left, Stretch<T, kRank>& right,
                              int tokens, float* all_sums, int operand,
                              int first_warp) {
  constexpr int kAcross = kRank / kTile;
  constexpr int kWarps = kStretch<T> / kTile;
  for (int tile = (Warp() + kWarps - first_warp) % kWarps;
       tile < kAcross * kAcross; tile += kWarps) {
    const int row = tile / kAcross * kTile;
    const int column = tile % kAcross * kTile;
    Sums sums{};
#pragma unroll 4
    for (int token = 0; token < Least(tokens, kStretch<T>); token += kTile) {
      MultiplyAdd(sums,
                  left.view().template LoadTransposed<Side::kLeft>(token, row),
                  right.view().LoadTransposed(token, column));
    }
    AddToSums(sums,
              Rows<float>{all_sums, 0, kRank}.Slice(operand * kRank, kRank),
              row, column);
  }
}

// Takes the gradient of what BatchRow::Form made. It adds that of the thin rows
// to `thin_sums`, and returns what the operand's is made from.
template <typename T, int kRank, bool kRotary>
__device__ HeadSums<kRank> PassBack(const BatchRow<T, kRank, kRotary>& row,
                                    const HeadSums<kRank>& gradient,
                                    int operand, Rows<float> thin_sums,
                                    int token, int column) {
  const HeadSums<kRank> unturned = row.Turned(gradient, token, -1);
  HeadSums<kRank> thin{};
  thin.AddProduct(unturned.template Rounded<T>(), row.Operand(operand));
  thin.AddTo(thin_sums, token, column);
  return unturned;
}

// Adds each row's sum to entries 0 and 2.
template <typename T>
__device__ void AddRowSums(float (&sums)[4], const Fragment<T>& x) {
  constexpr uint32_t kOnes = 0x3F803F80;
  for (const auto& part : x.at) ptx::Mma(sums, part, kOnes, kOnes);
}

template <typename T, int kRank>
__device__ ThinRows<T, kRank> OwnRows(Stretch<T, kRank>& from) {
  ThinRows<T, kRank> rows;
  for (int r = 0; r < kRank / kTile; ++r) {
    rows.at[r] =
        from.view().template Load<Side::kLeft>(Warp() * kTile, r * kTile);
  }
  return rows;
}

// Those past the row's end are zeros.
template <typename T, int kRank, bool kRotary>
__device__ void FetchStates(const BatchRow<T, kRank, kRotary>& row, int head,
                            int first, QueryState* to) {
  if (Thread() >= kStretch<T>) return;
  ptx::CopyAsync(to + Thread(), &row.State(head, first) + Thread(),
                 first + Thread() < row.queries);
}

template <typename T, int kRank>
struct QueryMemory {
  // In the end, the first two hold the queries' gradient and their context.
  Stretch<T, kRank> keys, values, thin, incoming;
  QueryState states[kStretch<T>];
};

// sum(w * g) is known only at the last key, so each of the two terms gets a
// product of its own. They are joined by the sums of the same rounded numbers,
// so that what all keys have in common cancels.
template <typename T, int kRank, bool kRotary>
__global__ __launch_bounds__(
    kAttentionThreads<T>,
    kRotary ? 1
            : (kAttentionBlocksTogether<
                  T, kRank>)) void QueryGradient(const __grid_constant__
                                                     ThinAttention layer,
                                                 Mask mask,
                                                 ThinGradients gradients) {
  using Row = BatchRow<T, kRank, kRotary>;
  auto& memory = Shared<QueryMemory<T, kRank>>();
  const Row row(layer);
  const int first = BlockY() * kStretch<T>;
  if (first >= row.queries) return;
  const int head = BlockZ();
  const int query = first + Warp() * kTile;
  memory.thin.template Fetch<kAttentionThreads<T>>(row.Thin(row.queries), first,
                                                   Row::kQuery);
  memory.incoming.template Fetch<kAttentionThreads<T>>(
      row.template OfQueries<const T>(gradients.incoming.data), first, 0);
  FetchStates(row, head, first, memory.states);
  const QueryState* states = &memory.states[Warp() * kTile + RowOfHalf(0)];
  HeadSums<kRank> context{};
  HeadSums<kRank> of_terms{};
  HeadSums<kRank> of_softmax{};
  // For FP32, so that the terms cancel where one key has all the weight.
  float exact_sums[2] = {};
  float term_sums[4] = {};
  float softmax_sums[4] = {};
  const int block_end = row.KeysEnd(first, kStretch<T>);
  const int end = query < row.queries ? row.KeysEnd(query, kTile) : 0;
  for (int loaded = 0; loaded < block_end; loaded += kStretch<T>) {
    row.LoadKeys(head, loaded, memory.keys, memory.values);
    // Formed again, so that they hold no registers while the keys are formed.
    const auto queries =
        row.Form(OwnRows(memory.thin), row.Scoring(head), query);
    const auto incoming =
        IntoHead(OwnRows(memory.incoming), row.Operand(row.Mixing(head)))
            .Times(states[0].inverse_total * mask.scale(),
                   states[8].inverse_total * mask.scale())
            .template Rounded<T>();
#pragma unroll 1
    for (int at = 0; at < Least(kStretch<T>, end - loaded); at += kTile) {
      const QueryState of[2] = {states[0], states[8]};
      Sums softmax = Dots(queries, memory.keys, at);
      Sums terms = Dots(incoming, memory.values, at);
      if (row.HidesAny(query, loaded + at)) {
        row.Hide(softmax, query, loaded + at);
      }
      for (int i = 0; i < 8; ++i) {
        softmax.at[i] = ptx::Exp2(softmax.at[i] - of[RowHalf(i)].largest);
      }
      Sums weights = softmax;
      if (Row::Drops(mask)) {
        for (int i = 0; i < 8; ++i) {
          if (!mask.Keeps(of[RowHalf(i)].seed, loaded + at + ColumnOf(i))) {
            weights.at[i] = 0;
          }
        }
      }
      for (int i = 0; i < 8; ++i) {
        terms.at[i] *= weights.at[i];
        exact_sums[RowHalf(i)] += terms.at[i];
      }
      context.AddWeighted(Round<T>(weights), memory.values, at);
      const Fragment<T> rounded_terms = Round<T>(terms);
      const Fragment<T> rounded_softmax = Round<T>(softmax);
      AddRowSums(term_sums, rounded_terms);
      AddRowSums(softmax_sums, rounded_softmax);
#pragma unroll
      for (int r = 0; r < kRank / kTile; ++r) {
        const auto keys = memory.keys.view().LoadTransposed(at, r * kTile);
        MultiplyAdd(of_terms.at[r], rounded_terms, keys);
        MultiplyAdd(of_softmax.at[r], rounded_softmax, keys);
      }
    }
  }
  __syncthreads();
  // Reading it again spares the loop some registers.
  const Row again(layer);
  if (query < again.queries) {
    float means[2];
    for (int half = 0; half < 2; ++half) {
      const int entry = EntryAt(half, 0);
      means[half] = term_sums[entry] * ptx::Reciprocal(softmax_sums[entry]);
      const float mean =
          (kIsBf16<T> ? term_sums[entry] : LaneSum<4>(exact_sums[half])) *
          states[half == 0 ? 0 : 8].inverse_total;
      const int own = query + RowOfHalf(half);
      if (Lane() % 4 == 0 && own < again.queries) {
        again.State(head, own).gradient_mean = mean;
      }
    }
#pragma unroll
    for (int r = 0; r < kRank / kTile; ++r) {
      for (int i = 0; i < 8; ++i) {
        of_terms.at[r].at[i] -= means[RowHalf(i)] * of_softmax.at[r].at[i];
      }
    }
    context
        .Times(states[0].inverse_total * mask.scale(),
               states[8].inverse_total * mask.scale())
        .WriteTo(memory.values);
    PassBack(again, of_terms.Times(kLog2, kLog2), again.Scoring(head),
             again.ThinSums(gradients.thin_sums, again.queries), query,
             Row::kQuery)
        .WriteTo(memory.keys);
  }
  __syncthreads();
  AddOverTokens(memory.keys, memory.thin, again.queries - first,
                gradients.operand_sums, again.Scoring(head), 0);
  AddOverTokens(memory.values, memory.incoming, again.queries - first,
                gradients.operand_sums, again.Mixing(head), 4);
}

template <typename T, int kRank>
struct KeyMemory {
  // With rotary keys, these end with the keys' gradient and their thin rows.
  Stretch<T, kRank> queries, incoming;
  QueryState states[kStretch<T>];
};

// The whole block calls this. It has barriers at both ends.
template <typename T, int kRank, bool kRotary>
__device__ void LoadQueries(const BatchRow<T, kRank, kRotary>& row,
                            const Mask& mask, Activations all_incoming,
                            int head, int first, KeyMemory<T, kRank>& memory) {
  const int query = first + Warp() * kTile;
  float scales[2] = {};
  const auto thin = ThinRows<T, kRank>::Read(row.Thin(row.queries), query, 0);
  ThinRows<T, kRank> incoming;
  const auto read_incoming = [&] {
    for (int half = 0; half < 2; ++half) {
      const int own = query + RowOfHalf(half);
      if (own >= row.queries) continue;
      scales[half] = row.State(head, own).inverse_total * mask.scale();
    }
    incoming = ThinRows<T, kRank>::Read(
        row.template OfQueries<const T>(all_incoming.data), query, 0);
  };
  // Early, where there are registers for it.
  if (kRank == 32) read_incoming();
  __syncthreads();
  FetchStates(row, head, first, memory.states);
  if (query < row.queries) {
    row.Form(thin, row.Scoring(head), query, memory.queries);
    if (kRank != 32) read_incoming();
#pragma unroll(kRank == 32 ? 2 : 1)
    for (int r = 0; r < kRank / kTile; ++r) {
      memory.incoming.view().Write(
          Scaled(incoming.Times(row.Operand(row.Mixing(head)), r), scales[0],
                 scales[1]),
          Warp() * kTile, r * kTile);
    }
  }
  FinishCopies();
}

// Its tiles have the keys as rows.
template <typename T, int kRank, bool kRotary>
__global__ __launch_bounds__(
    kAttentionThreads<T>,
    (kAttentionBlocksTogether<
        T, kRank>)) void KeyGradient(const __grid_constant__ ThinAttention
                                         layer,
                                     Mask mask, int heads_in_block,
                                     ThinGradients gradients) {
  using Row = BatchRow<T, kRank, kRotary>;
  auto& memory = Shared<KeyMemory<T, kRank>>();
  const Row row(layer);
  const int first = BlockY() * kStretch<T>;
  if (first >= row.length) return;
  const int first_head = BlockZ() * heads_in_block;
  const int key = first + Warp() * kTile;
  const bool active = key < row.length;
  const Rows<const T> thin = row.Thin(row.length);
  auto keys = ThinRows<T, kRank>::Read(thin, key, Row::kKey);
  if constexpr (kRotary) {
    keys = row.Form(keys, row.Keys(first_head), key);
  }
  const auto values = ThinRows<T, kRank>::Read(thin, key, Row::kValue);
  HeadSums<kRank> key_sums{};
  HeadSums<kRank> value_sums{};
  for (int turn = 0; turn < (kRotary ? 1 : heads_in_block); ++turn) {
    for (int loaded = layer.causal ? first : 0; loaded < row.queries;
         loaded += kStretch<T>) {
      LoadQueries(row, mask, gradients.incoming, first_head + turn, loaded,
                  memory);
      const int end = active ? Least(kStretch<T>, row.queries - loaded) : 0;
#pragma unroll 1
      for (int at = layer.causal && key > loaded ? key - loaded : 0; at < end;
           at += kTile) {
        Sums weights = Dots<true>(keys, memory.queries, at);
        Sums terms = Dots<true>(values, memory.incoming, at);
        if (row.HidesAny(loaded + at, key)) {
          row.template Hide<true>(weights, loaded + at, key);
        }
        QueryState of[4];
        for (int k = 0; k < 4; ++k) {
          of[k] = memory.states[at + ColumnOfQuarter(k)];
        }
        Sums softmax;
        for (int i = 0; i < 8; ++i) {
          softmax.at[i] = weights.at[i] =
              ptx::Exp2(weights.at[i] - of[ColumnQuarter(i)].largest);
        }
        if (Row::Drops(mask)) {
          for (int i = 0; i < 8; ++i) {
            if (!mask.Keeps(of[ColumnQuarter(i)].seed, key + RowOf(i))) {
              weights.at[i] = 0;
            }
          }
        }
        for (int i = 0; i < 8; ++i) {
          terms.at[i] = terms.at[i] * weights.at[i] -
                        softmax.at[i] * of[ColumnQuarter(i)].gradient_mean;
        }
        value_sums.AddWeighted(Round<T>(weights), memory.incoming, at);
        key_sums.AddWeighted(Round<T>(terms), memory.queries, at);
      }
    }
  }
  const Rows<float> thin_sums = row.ThinSums(gradients.thin_sums, row.length);
  value_sums.AddTo(thin_sums, key, Row::kValue);
  key_sums = key_sums.Times(kLog2, kLog2);
  if constexpr (kRotary) {
    __syncthreads();
    memory.incoming.template Fetch<kAttentionThreads<T>>(thin, first,
                                                         Row::kKey);
    PassBack(row, key_sums, row.Keys(first_head), thin_sums, key, Row::kKey)
        .WriteTo(memory.queries);
    FinishCopies();
    AddOverTokens(memory.queries, memory.incoming, row.length - first,
                  gradients.operand_sums, row.Keys(first_head), 0);
  } else {
    key_sums.AddTo(thin_sums, key, Row::kKey);
  }
}

}  // namespace

void Backward(const Queue& queue, const ThinAttention& layer,
              const ThinGradients& gradients) {
  WithShape(layer, [&]<typename T, int kRank, bool kRotary>() {
    const Mask mask(layer.dropout);
    const int stretches = Tiles(layer.longest, kStretch<T>);
    const auto rows = static_cast<unsigned>(layer.layout.rows());
    Launch<QueryGradient<T, kRank, kRotary>>(
        queue,
        {dim3(rows, layer.layout.first_only ? 1 : stretches, layer.heads),
         kAttentionThreads<T>, sizeof(QueryMemory<T, kRank>)},
        CostOf(layer, 5, 5), layer, mask, gradients);
    const int heads = HeadsInBlock(queue, layer, stretches);
    Launch<KeyGradient<T, kRank, kRotary>>(
        queue,
        {dim3(rows, stretches, layer.heads / heads), kAttentionThreads<T>,
         sizeof(KeyMemory<T, kRank>)},
        CostOf(layer, 4, 2), layer, mask, heads, gradients);
  });
}

}  // namespace rankfold::fused::cuda
