#ifndef RANKFOLD_KERNELS_CUDA_ATTENTION_H_
#define RANKFOLD_KERNELS_CUDA_ATTENTION_H_

#include <cmath>

#include "kernels/cuda/mask.h"
#include "kernels/cuda/shared_matrix.h"

// What the kernels of a ThinAttention share. A block has a stretch of one row,
// and each warp has 16 of those tokens. Scores exist only in registers.

namespace rankfold::fused::cuda {

template <typename T>
inline constexpr int kStretch = kIsBf16<T> ? 128 : 64;
template <typename T>
inline constexpr int kAttentionThreads = kStretch<T> / kTile * kWarp;
template <typename T, int kRank>
inline constexpr int kAttentionBlocksTogether =
    kRank == 32 || !kIsBf16<T> ? 2 : 1;

template <typename T, int kRank>
using Stretch = SharedMatrix<T, kStretch<T>, kRank>;

// Sixteen tokens in one head.
template <int kRank>
struct HeadSums {
  template <typename T>
  __device__ ThinRows<T, kRank> Rounded() const {
    ThinRows<T, kRank> rows;
    for (int r = 0; r < kRank / kTile; ++r) rows.at[r] = Round<T>(at[r]);
    return rows;
  }
  __device__ HeadSums Times(float upper, float lower) const {
    HeadSums scaled;
    for (int r = 0; r < kRank / kTile; ++r) {
      scaled.at[r] = Scaled(at[r], upper, lower);
    }
    return scaled;
  }
  template <typename T>
  __device__ void WriteTo(Stretch<T, kRank>& to) const {
    for (int r = 0; r < kRank / kTile; ++r) {
      to.view().Write(at[r], Warp() * kTile, r * kTile);
    }
  }
  __device__ void AddTo(Rows<float> sums, int row, int column) const {
    for (int r = 0; r < kRank / kTile; ++r) {
      AddToSums(at[r], sums, row, column + r * kTile);
    }
  }

  // Adds weights * (16 rows of `other`).
  template <typename T>
  __device__ void AddWeighted(const Fragment<T>& weights,
                              Stretch<T, kRank>& other, int row) {
    for (int r = 0; r < kRank / kTile; ++r) {
      MultiplyAdd(at[r], weights, other.view().LoadTransposed(row, r * kTile));
    }
  }
  // Adds rows * operand, for a head's square operand.
  template <typename T>
  __device__ void AddProduct(const ThinRows<T, kRank>& rows,
                             Packed<T, kRank> operand) {
#pragma unroll
    for (int r = 0; r < kRank / kTile; ++r) {
      for (int k = 0; k < kRank / kTile; ++k) {
        MultiplyAdd(at[r], rows.at[k], Transposed(operand(k, r)));
      }
    }
  }

  Sums at[kRank / kTile];
};

// rows * transpose(operand), for a head's square operand.
template <typename T, int kRank>
__device__ HeadSums<kRank> IntoHead(const ThinRows<T, kRank>& rows,
                                    Packed<T, kRank> operand) {
  HeadSums<kRank> head;
#pragma unroll
  for (int r = 0; r < kRank / kTile; ++r) head.at[r] = rows.Times(operand, r);
  return head;
}

// rows * transpose(16 rows of `other`)
template <bool kMirrored = false, typename T, int kRank>
__device__ Sums Dots(const ThinRows<T, kRank>& rows, Stretch<T, kRank>& other,
                     int row) {
  Sums sums{};
  for (int r = 0; r < kRank / kTile; ++r) {
    MultiplyAdd<kMirrored>(sums, rows.at[r], other.view().Load(row, r * kTile));
  }
  return sums;
}

// The block's row of the batch. Its tokens and queries count from 0.
template <typename T, int kRank, bool kRotary>
struct BatchRow {
  static constexpr int kRankTiles = kRank / kTile;
  // The columns of a thin matrix's three parts.
  static constexpr int kQuery = 0, kKey = kRank, kValue = 2 * kRank;

  __device__ explicit BatchRow(const ThinAttention& layer)
      : layer(layer),
        begin(static_cast<int>(layer.layout.offsets[BlockX()])),
        length(static_cast<int>(layer.layout.offsets[BlockX() + 1]) - begin),
        first_query(layer.layout.first_only ? BlockX() : begin),
        queries(layer.layout.first_only ? Least(length, 1) : length) {}

  // Of the first `count` tokens.
  __device__ Rows<const T> Thin(int count) const {
    return Rows<const T>{static_cast<const T*>(layer.thin.data), 0, 3 * kRank}
        .Slice(begin, count);
  }
  __device__ Rows<float> ThinSums(float* sums, int count) const {
    return Rows<float>{sums, 0, 3 * kRank}.Slice(begin, count);
  }
  template <typename U>
  __device__ Rows<U> OfQueries(void* all) const {
    return Rows<U>{static_cast<U*>(all), 0, kRank}.Slice(first_query, queries);
  }
  __device__ QueryState& State(int head, int query) const {
    const int all =
        layer.layout.first_only ? static_cast<int>(gridDim.x) : layer.thin.rows;
    return layer.states[head * all + first_query + query];
  }
  // Only LLaMA's jobs often have no dropout, and a branch slows the others.
  __device__ static bool Drops(const Mask& mask) {
    return !kRotary || mask.drops();
  }
  __device__ uint32_t TokenSeed(const Mask& mask, int query) const {
    return static_cast<uint32_t>(
        mask.TokenSeed(first_query + Least(query, queries - 1)));
  }

  // Each head's operands are numbered so.
  __device__ int Scoring(int head) const { return head; }
  __device__ int Mixing(int head) const { return layer.heads + head; }
  __device__ int Keys(int head) const {
    return 2 * layer.heads + head / layer.group;
  }
  __device__ Packed<T, kRank> Operand(int number) const {
    return Packed<T, kRank>(layer.operands).From(number * kRankTiles);
  }

  // Tiles `r` of a head's two halves. `direction` -1 turns back.
  __device__ void Turn(Sums& first, Sums& second, int r, int token,
                       float direction = 1) const {
    if constexpr (kRotary) {
      const int half = layer.head_width / 2;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        // Padding is 0, and stays so at any angle.
        const float* cos_sin =
            layer.cos_sin +
            ((begin + Least(token + RowOf(i), length - 1)) * layer.head_width +
             Least(r * kTile + ColumnOf(i), half - 1));
        const float sine = cos_sin[half] * direction;
        const float a = first.at[i];
        const float b = second.at[i];
        first.at[i] = a * cos_sin[0] - b * sine;
        second.at[i] = b * cos_sin[0] + a * sine;
      }
    }
  }

  __device__ HeadSums<kRank> Turned(HeadSums<kRank> head, int token,
                                    float direction = 1) const {
#pragma unroll
    for (int r = 0; r < kRankTiles / 2; ++r) {
      Turn(head.at[r], head.at[r + kRankTiles / 2], r, token, direction);
    }
    return head;
  }

  // The queries of a head, or its rotary keys, from `token` on.
  __device__ ThinRows<T, kRank> Form(const ThinRows<T, kRank>& thin,
                                     int operand, int token) const {
    return Turned(IntoHead(thin, Operand(operand)), token)
        .template Rounded<T>();
  }

  // The same as the warp's rows of `to`, with few registers.
  __device__ void Form(const ThinRows<T, kRank>& thin, int operand, int token,
                       Stretch<T, kRank>& to) const {
    if constexpr (kRank == 32) {
      Turned(IntoHead(thin, Operand(operand)), token).WriteTo(to);
    } else {
#pragma unroll 1
      for (int r = 0; r < kRankTiles / 2; ++r) {
        Sums first = thin.Times(Operand(operand), r);
        Sums second = thin.Times(Operand(operand), r + kRankTiles / 2);
        Turn(first, second, r, token);
        to.view().Write(first, Warp() * kTile, r * kTile);
        to.view().Write(second, Warp() * kTile, kRank / 2 + r * kTile);
      }
    }
  }

  // The whole block calls this. It has barriers at both ends.
  __device__ void LoadKeys(int head, int first, Stretch<T, kRank>& keys,
                           Stretch<T, kRank>& values) const {
    __syncthreads();
    values.template Fetch<kAttentionThreads<T>>(Thin(length), first, kValue);
    if constexpr (kRotary) {
      const int token = first + Warp() * kTile;
      Form(ThinRows<T, kRank>::Read(Thin(length), token, kKey), Keys(head),
           token, keys);
    } else {
      keys.template Fetch<kAttentionThreads<T>>(Thin(length), first, kKey);
    }
    FinishCopies();
  }

  // The end of the keys that `count` queries from `query` see.
  __device__ int KeysEnd(int query, int count) const {
    return layer.causal ? Least(length, query + count) : length;
  }

  // Whether any of 16 queries cannot see one of `count` keys.
  __device__ bool HidesAny(int query, int key, int count = kTile) const {
    return key + count > KeysEnd(query, 1);
  }

  // In a tile of scores, sets those of keys that are not seen to -infinity.
  template <bool kKeysAreRows = false>
  __device__ void Hide(Sums& scores, int query, int key) const {
    for (int i = 0; i < 8; ++i) {
      const int own_key = key + (kKeysAreRows ? RowOf(i) : ColumnOf(i));
      const int own_query = query + (kKeysAreRows ? ColumnOf(i) : RowOf(i));
      if (own_key >= KeysEnd(own_query, 1)) scores.at[i] = -INFINITY;
    }
  }

  const ThinAttention& layer;
  int begin, length, first_query, queries;
};

// Calls `visit` with the type, the rank and whether the keys turn.
template <typename Visit>
void WithShape(const ThinAttention& layer, const Visit& visit) {
  WithFormat(layer.format, [&]<typename T, int kRank>() {
    if (layer.cos_sin == nullptr) {
      visit.template operator()<T, kRank, false>();
    } else {
      visit.template operator()<T, kRank, true>();
    }
  });
}

// The heads that a block takes in turn: as many as leave the card full. They
// must share their keys.
inline int HeadsInBlock(const Queue& queue, const ThinAttention& layer,
                        int stretches) {
  if (layer.cos_sin != nullptr) return 1;
  int heads = layer.heads;
  while (heads > 1 &&
         (layer.heads % heads != 0 ||
          layer.layout.rows() * stretches * (layer.heads / heads) * 10 <
              int64_t{19} * queue.multiprocessors)) {
    --heads;
  }
  return heads;
}

// Given the products for each score and for each query, if every row is of the
// greatest length.
inline Cost CostOf(const ThinAttention& layer, int64_t for_score,
                   int64_t for_query) {
  const int64_t queries =
      layer.layout.first_only ? layer.layout.rows() : layer.thin.rows;
  const int64_t rank = layer.format.rank;
  const int64_t keys = layer.causal ? layer.longest / 2 : layer.longest;
  return {
      2 * queries * layer.heads * rank * (for_score * keys + for_query * rank),
      BytesEach(layer.format.bf16) * Entries(layer.thin) +
          queries * (4 * rank + layer.heads * int64_t{sizeof(QueryState)})};
}

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_ATTENTION_H_
