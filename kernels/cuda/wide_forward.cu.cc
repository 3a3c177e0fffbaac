// The forward pass of a WideLayer, but for its projection, which is cuBLAS's.

#include "kernels/cuda/mask.h"
#include "kernels/cuda/shared_matrix.h"
#include "kernels/gpu_limits.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

// A warp for each token.
template <typename T>
__global__ void RmsScale(WideLayer layer, Rows<T> thin) {
  const Rows<const T> x = As<const T>(layer.x);
  const int token = BlockX() * kWarps + Warp();
  if (token >= x.rows) return;
  float squares = 0;
#pragma unroll 4
  for (int column = 8 * Lane(); column < x.columns; column += 8 * kWarp) {
    const Eight values = ReadVector<8>(x.At(token, column));
    for (const float value : values.at) squares += value * value;
  }
  const float inverse =
      rsqrtf(LaneSum(squares) * ptx::Reciprocal(static_cast<float>(x.columns)) +
             layer.epsilon);
  if (Lane() == 0) layer.states[token] = {0, inverse};
  for (int column = 8 * Lane(); column < thin.columns; column += 8 * kWarp) {
    Eight values = ReadVector<8>(thin.At(token, column));
    for (float& value : values.at) value *= inverse;
    WriteVector(values, thin.At(token, column));
  }
}

template <typename T, int kRank>
__device__ ThinRows<T, kRank> RoundAfter(const WideLayer& layer,
                                         const float* sums, int first) {
  Sums tiles[kRank / kTile];
  for (int r = 0; r < kRank / kTile; ++r) {
    tiles[r] = ReadSums({sums, layer.after.rows, kRank}, first, r * kTile);
  }
  ThinRows<T, kRank> after;
#pragma unroll
  for (int r = 0; r < kRank / kTile; ++r) {
    for (int i = 0; i < 8; ++i) {
      if (r * kTile + ColumnOf(i) == kRank - 1) tiles[r].at[i] = 1;
    }
    if (Warp() == r && BlockY() == 0) {
      WriteTile(tiles[r], As<T>(layer.after), first, r * kTile);
    }
    after.at[r] = Round<T>(tiles[r]);
  }
  return after;
}

struct alignas(16) RowSums {
  // Of each warp's columns: the sum and the sum of squares, around a pivot.
  float of_warp[kWarps][kTile][2];
  float pivots[kTile];
  // The mean and the inverse deviation.
  Vector<float, 2> statistics[kTile];
};

// The block's shared memory: those, 16 rows, and dropout's mask.
template <typename T>
struct RowsMemory {
  static constexpr size_t Bytes(size_t tiles) {
    return sizeof(RowSums) + kTile * (tiles * kTile + kSkew) * sizeof(T) +
           tiles * kWarp;
  }

  __device__ explicit RowsMemory(int tiles)
      : sums(Shared<RowSums>()),
        rows{reinterpret_cast<T*>(&sums + 1), tiles * kTile + kSkew},
        kept(reinterpret_cast<uint8_t*>(rows.At(kTile, 0))) {}

  RowSums& sums;
  SharedView<T> rows;
  uint8_t* kept;
};

// Thread i finishes the statistics of row i.
__device__ void FinishStatistics(const WideLayer& layer, int first,
                                 RowSums& sums) {
  const int row = Thread();
  float sum = 0;
  float squares = 0;
  for (const auto& warp : sums.of_warp) {
    sum += warp[row][0];
    squares += warp[row][1];
  }
  const float share = ptx::Reciprocal(static_cast<float>(layer.x.columns));
  const float variance = (squares - sum * sum * share) * share;
  const float inverse = rsqrtf((variance < 0 ? 0 : variance) + layer.epsilon);
  const float mean = sums.pivots[row] + sum * share;
  sums.statistics[row] = {mean, inverse};
  if (first + row < layer.x.rows) layer.states[first + row] = {mean, inverse};
}

// The tiles of b that a warp loads at once, to wait for them only once.
constexpr int kBatch = 2;
template <typename T, int kRank>
constexpr int kBlocksTogether =
    kIsBf16<T> && kRank == 32 ? 3 : (kIsBf16<T> || kRank == 32 ? 2 : 1);

// A block holds 16 tokens' rows of the residual, and adds the product to them.
template <typename T, int kRank>
__global__ __launch_bounds__(
    kThreads,
    (kBlocksTogether<T, kRank>)) void ExpandAndNormalise(WideLayer layer,
                                                         Mask mask,
                                                         const float*
                                                             after_sums,
                                                         Rows<T> output) {
  const Rows<const T> x = As<const T>(layer.x);
  const int first = BlockX() * kTile;
  const int left = BlockY() * kMostNormWidth;
  const int width = Least(x.columns - left, kMostNormWidth);
  const int tiles = Tiles(width, kTile);
  const bool normalises = layer.norm != nullptr;
  const bool hashes = normalises && after_sums != nullptr;
  const RowsMemory<T> memory(tiles);
  uint8_t* all_kept = layer.kept + int64_t{BlockX()} * tiles * kWarp;
#pragma unroll 1
  for (int j = Lane() * kInCopy<T>; j < tiles * kTile;
       j += kWarp * kInCopy<T>) {
    for (int i = 0; i < kTile; i += kWarps) {
      FetchPiece(memory.rows.At(i + Warp(), j), x, first + i + Warp(),
                 left + j);
    }
  }
  if (normalises && !hashes) {
    FetchAll<kThreads>(memory.kept, all_kept, tiles * kWarp);
  }
  const auto b =
      Packed<T, kRank>(layer.operands)
          .From(layer.groups * Tiles(x.columns, kTile) + left / kTile);
  ThinRows<T, kRank> factors[kBatch];
  const auto read_batch = [&](int batch) {
    for (int k = 0; k < kBatch; ++k) {
      factors[k] =
          ThinRows<T, kRank>::Read(b, Least(batch + k * kWarps, tiles - 1));
    }
  };
  read_batch(Warp());
  int64_t token_seeds[2] = {};
  for (int half = 0; half < 2 && hashes; ++half) {
    token_seeds[half] =
        mask.TokenSeed(Least(first + RowOfHalf(half), x.rows - 1));
  }
  const auto after =
      after_sums == nullptr
          ? ThinRows<T, kRank>::Read(As<const T>(layer.after), first, 0)
          : RoundAfter<T, kRank>(layer, after_sums, first);
  const uint32_t seeds[2] = {mask.Stream(token_seeds[0]),
                             mask.Stream(token_seeds[1])};
  FinishCopies();
  // Around a row's first entry, the squares cannot swamp its variance.
  const float pivots[2] = {Read(memory.rows.At(RowOfHalf(0), 0)),
                           Read(memory.rows.At(RowOfHalf(1), 0))};
  __syncthreads();
  float sums[2][2] = {};
  const auto add_tile = [&](const Sums& added, int tile) {
    Sums sum = memory.rows.Read(0, tile * kTile);
    const int place = tile * kWarp + Lane();
    if (hashes) {
      uint32_t kept = 0;
      for (int i = 0; i < 8; ++i) {
        if (!mask.Keeps(seeds[RowHalf(i)], tile * kTile + ColumnOf(i))) {
          continue;
        }
        kept |= 1U << i;
        sum.at[i] += added.at[i] * mask.scale();
      }
      all_kept[place] = static_cast<uint8_t>(kept);
    } else {
      const uint32_t kept = normalises ? memory.kept[place] : 0xFF;
      for (int i = 0; i < 8; ++i) {
        if ((kept >> i & 1) != 0) sum.at[i] += added.at[i] * mask.scale();
      }
    }
    __syncwarp();  // Lanes read this tile for each other.
    memory.rows.Write(sum, 0, tile * kTile);
    // A last tile may be half padding.
    const bool whole = (tile + 1) * kTile <= width;
    for (int i = 0; i < 8; ++i) {
      if (i >= 4 && !whole) break;
      const float centred = sum.at[i] - pivots[RowHalf(i)];
      sums[RowHalf(i)][0] += centred;
      sums[RowHalf(i)][1] += centred * centred;
    }
  };
  constexpr int kStride = kBatch * kWarps;
#pragma unroll 1
  for (int batch = Warp(); batch < tiles; batch += kStride) {
    Sums added[kBatch];
    for (int k = 0; k < kBatch; ++k) added[k] = after.Times(factors[k]);
    if (batch + kStride < tiles) read_batch(batch + kStride);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (batch + k * kWarps < tiles) add_tile(added[k], batch + k * kWarps);
    }
  }
  for (int half = 0; half < 2; ++half) {
    for (int k = 0; k < 2; ++k) {
      const float sum = LaneSum<4>(sums[half][k]);
      if (Lane() % 4 == 0) {
        memory.sums.of_warp[Warp()][RowOfHalf(half)][k] = sum;
      }
    }
    if (Warp() == 0 && Lane() % 4 == 0) {
      memory.sums.pivots[RowOfHalf(half)] = pivots[half];
    }
  }
  // A thread keeps to eight columns, and so to their weights.
  const int across = width / 8;
  const int column = Thread() % across * 8;
  Eight weight{};
  Eight bias{};
  if (normalises) {
    weight = ReadVector<8>(layer.norm + column);
    bias = ReadVector<8>(&layer.norm[tiles * kTile + column]);
  }
  __syncthreads();
  if (normalises && Thread() < kTile) {
    FinishStatistics(layer, first, memory.sums);
  }
  __syncthreads();
  const int stride = kThreads / across;
  if (Thread() / across >= stride) return;
#pragma unroll 2
  for (int i = Thread() / across; i < Least(kTile, x.rows - first);
       i += stride) {
    Eight values = ReadVector<8>(memory.rows.At(i, column));
    if (normalises) {
      const auto [mean, inverse] = memory.sums.statistics[i].at;
      for (int k = 0; k < 8; ++k) {
        values.at[k] =
            (values.at[k] - mean) * inverse * weight.at[k] + bias.at[k];
      }
    }
    WriteVector(values, output.At(first + i, left + column));
  }
}

}  // namespace

void ScaleByRms(const Queue& queue, const WideLayer& layer, Activations thin) {
  const Cost cost{
      0, BytesEach(layer.format.bf16) * (Entries(layer.x) + 2 * Entries(thin))};
  WithType(layer.format.bf16, [&]<typename T>() {
    Launch<RmsScale<T>>(queue, {dim3(Tiles(layer.x.rows, kWarps)), kThreads},
                        cost, layer, As<T>(thin));
  });
}

void Expand(const Queue& queue, const WideLayer& layer, const float* after_sums,
            Activations output) {
  const int columns = layer.x.columns;
  const dim3 blocks(Tiles(layer.x.rows, kTile), Tiles(columns, kMostNormWidth));
  const int tiles = Tiles(Least(columns, kMostNormWidth), kTile);
  const Cost cost{2 * Entries(layer.x) * layer.format.rank,
                  BytesEach(layer.format.bf16) *
                      (2 * Entries(layer.x) + Entries(layer.after))};
  WithFormat(layer.format, [&]<typename T, int kRank>() {
    Launch<ExpandAndNormalise<T, kRank>>(
        queue, {blocks, kThreads, RowsMemory<T>::Bytes(tiles)}, cost, layer,
        Mask(layer.dropout), after_sums, As<T>(output));
  });
}

}  // namespace rankfold::fused::cuda
