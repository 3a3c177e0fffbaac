// Turns a sublayer's factors into the operands of its kernels, and the sums for
// those into the factors' gradients. A warp takes one tile of an operand.

#include "kernels/cuda/tiles.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;

using Kind = Packing::Kind;

struct Entry {
  int row, column;
};

// The tile whose entries are at place(i, j) in a factor: a row, which is -1 for
// padding, and a column. No load waits for a branch.
template <int kRank, typename Place>
__device__ Sums FactorTile(const Factor& factor, const Place& place) {
  Sums tile = Gather([&](int i, int j) {
    const auto [row, column] = place(i, j);
    const float* entry = factor.values + (row * factor.wide_stride +
                                          column * factor.rank_stride);
    return row >= 0 && column < factor.rank ? *entry : 0.0F;
  });
  if (factor.bias.data == nullptr) return tile;
  const auto bias_tile = [&](const auto* bias) {
    return Gather([&](int i, int j) {
      const auto [row, column] = place(i, j);
      return row >= 0 && column == kRank - 1 ? Read(bias + row) : 0.0F;
    });
  };
  const Sums bias =
      factor.bias.bf16 ? bias_tile(static_cast<const Bf16*>(factor.bias.data))
                       : bias_tile(static_cast<const float*>(factor.bias.data));
  for (int i = 0; i < 8; ++i) tile.at[i] += bias.at[i];
  return tile;
}

__device__ float ScaleOf(const Factor& factor, int row) {
  return row < 0 || factor.scale.data == nullptr ? 1 : Read(factor.scale, row);
}

// The factor's row that an operand's row has.
template <int kRank>
__device__ int SourceRow(const Packing& operand, int row) {
  if (operand.kind == Kind::kPlain) return row < operand.factor.wide ? row : -1;
  const int half = operand.head_width / 2;
  const int place = row % (kRank / 2);
  return place < half ? row / (kRank / 2) * half + place : -1;
}

__device__ int HeadRow(const Packing& operand, int head, int place) {
  return place < operand.head_width ? head * operand.head_width + place : -1;
}

template <int kRank>
__device__ Sums OperandTile(const Packing& operand, int row, int column) {
  if (operand.kind != Kind::kFolded) {
    const auto source = [&](int i) {
      return SourceRow<kRank>(operand, row + i);
    };
    return Scaled(FactorTile<kRank>(operand.factor,
                                    [&](int i, int j) {
                                      return Entry{source(i), column + j};
                                    }),
                  ScaleOf(operand.factor, source(RowOfHalf(0))),
                  ScaleOf(operand.factor, source(RowOfHalf(1))));
  }
  const int head = row / kRank;
  const auto part = [&](const Factor& factor, int own, int first, int depth) {
    return Round<float>(FactorTile<kRank>(factor, [&](int i, int k) {
      return Entry{HeadRow(operand, own, depth + k), first + i};
    }));
  };
  Sums sums{};
#pragma unroll 4
  for (int depth = 0; depth < operand.head_width; depth += kTile) {
    MultiplyAdd(sums,
                part(operand.factor, head / operand.group, row % kRank, depth),
                part(operand.other, head, column, depth));
  }
  return sums;
}

template <typename T, int kRank>
__device__ void PackVectors(const SublayerWeights& weights, float* cleared,
                            int64_t cleared_size) {
  const int first = BlockX() * kThreads + Thread();
  const int stride = static_cast<int>(gridDim.x) * kThreads;
  for (int64_t i = 4 * int64_t{first}; i < cleared_size;
       i += 4 * int64_t{stride}) {
    WriteVector<4>({}, cleared + i);
  }
  if (weights.norm == nullptr) return;
  const Packing& projection = weights.operands[0];
  for (int i = first; i < projection.rows; i += stride) {
    const bool inside = i < projection.factor.wide;
    weights.norm[i] = inside ? Read(weights.norm_weight, i) : 0;
    weights.norm[projection.rows + i] = inside ? Read(weights.norm_bias, i) : 0;
  }
  for (int i = first; i < weights.groups * kRank; i += stride) {
    Write(i % kRank == kRank - 1 ? 1.0F : 0.0F,
          static_cast<T*>(weights.ones) + i);
  }
}

template <typename T, int kRank>
__global__ void PackFactors(const __grid_constant__ SublayerWeights weights,
                            float* cleared, int64_t cleared_size) {
  if (BlockY() == weights.count) {
    PackVectors<T, kRank>(weights, cleared, cleared_size);
    return;
  }
  const Packing& operand = weights.operands[BlockY()];
  const int tile = BlockX() * kWarps + Warp();
  const int row = tile / (kRank / kTile) * kTile;
  const int column = tile % (kRank / kTile) * kTile;
  if (row >= operand.rows) return;
  const Sums values = Scaled(OperandTile<kRank>(operand, row, column),
                             operand.multiplier, operand.multiplier);
  const Fragment<T> rounded = Round<T>(values);
  const int place = tile * kWarp + Lane();
  static_cast<Fragment<T>*>(operand.fragments)[place] = Swapped(rounded);
  if (operand.transposed != nullptr) {
    static_cast<Fragment<T>*>(operand.transposed)[place] =
        Swapped(Transposed(rounded));
  }
  if (operand.matrix != nullptr) {
    WriteTile<T>(values,
                 {static_cast<T*>(operand.matrix), operand.factor.wide,
                  operand.matrix_stride},
                 row, column);
  }
}

// `source` maps the tile's rows to the factor's.
template <int kRank, typename Source>
__device__ void WriteGradient(const Sums& sums, float multiplier,
                              const Factor& factor, const Source& source,
                              int first_column) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = source(RowOf(i));
    const int column = first_column + ColumnOf(i);
    if (row < 0) continue;
    const float value = sums.at[i] * multiplier * ScaleOf(factor, row);
    if (column == kRank - 1) Write(value, factor.bias_gradient, row);
    if (column < factor.rank && factor.gradient != nullptr) {
      factor.gradient[row * factor.wide_stride + column * factor.rank_stride] =
          value;
    }
  }
}

// Each head of `other` has the tiles of its own gradient, and then those of
// `factor`, which the first head of each group takes.
template <int kRank>
__device__ void Unfold(const Packing& operand, int tile, int column) {
  const Rows<const float> sums{operand.sums, operand.rows, kRank};
  const int in_head = Tiles(operand.head_width, kTile);
  const int head = tile / (2 * in_head);
  const bool of_other = tile / in_head % 2 == 0;
  const int place = tile % in_head * kTile;
  if (head * kRank >= operand.rows) return;
  if (!of_other && head % operand.group != 0) return;
  const int shared = head / operand.group;
  const Factor& partner = of_other ? operand.factor : operand.other;
  Sums gradient{};
  for (int own = head; own < head + (of_other ? 1 : operand.group); ++own) {
#pragma unroll
    for (int depth = 0; depth < kRank; depth += kTile) {
      const Sums rows = FactorTile<kRank>(partner, [&](int i, int k) {
        return Entry{HeadRow(operand, of_other ? shared : own, place + i),
                     depth + k};
      });
      const Fragment<float> folded =
          Round<float>(ReadSums(sums, own * kRank + (of_other ? depth : column),
                                of_other ? column : depth));
      MultiplyAdd(gradient, Round<float>(rows),
                  of_other ? Transposed(folded) : folded);
    }
  }
  WriteGradient<kRank>(
      gradient, operand.multiplier, of_other ? operand.other : operand.factor,
      [&](int i) {
        return HeadRow(operand, of_other ? head : shared, place + i);
      },
      column);
}

// An RMS norm's weight scales the rows of the projections.
template <int kRank>
__device__ void UnpackNorm(const SublayerWeights& weights) {
  const Packing& first = weights.operands[0];
  if (weights.norm != nullptr) {
    const int i = BlockX() * kThreads + Thread();
    if (i >= first.factor.wide) return;
    Write(weights.norm_sums[i], weights.weight_gradient, i);
    Write(weights.norm_sums[first.rows + i], weights.bias_gradient, i);
    return;
  }
  const int row = (BlockX() * kWarps + Warp()) * kTile;
  if (row >= first.rows) return;
  float totals[2] = {};
  for (int group = 0; group < weights.groups; ++group) {
    const Packing& operand = weights.operands[group];
    for (int column = 0; column < kRank; column += kTile) {
      const Sums sums =
          ReadSums({operand.sums, operand.rows, kRank}, row, column);
      const Sums values = FactorTile<kRank>(operand.factor, [&](int i, int j) {
        return Entry{SourceRow<kRank>(operand, row + i), column + j};
      });
      for (int i = 0; i < 8; ++i) {
        totals[RowHalf(i)] += sums.at[i] * values.at[i];
      }
    }
  }
  for (int half = 0; half < 2; ++half) {
    const float total = LaneSum<4>(totals[half]);
    if (Lane() % 4 == 0 && row + RowOfHalf(half) < first.factor.wide) {
      Write(total, weights.weight_gradient, row + RowOfHalf(half));
    }
  }
}

template <int kRank>
__global__ void UnpackFactors(const __grid_constant__ SublayerWeights weights) {
  if (BlockY() == weights.count) {
    UnpackNorm<kRank>(weights);
    return;
  }
  const Packing& operand = weights.operands[BlockY()];
  const int tile = BlockX() * kWarps + Warp();
  const int column = tile % (kRank / kTile) * kTile;
  if (operand.kind == Kind::kFolded) {
    Unfold<kRank>(operand, tile / (kRank / kTile), column);
    return;
  }
  const int row = tile / (kRank / kTile) * kTile;
  if (row >= operand.rows) return;
  WriteGradient<kRank>(
      ReadSums({operand.sums, operand.rows, kRank}, row, column),
      operand.multiplier, operand.factor,
      [&](int i) { return SourceRow<kRank>(operand, row + i); }, column);
}

struct PackingWork {
  Grid grid;
  Cost cost;
};

PackingWork WorkOf(Format format, const SublayerWeights& weights,
                   bool backward) {
  int most = 0;
  Cost cost{};
  for (const Packing& operand : std::span(weights.operands, weights.count)) {
    int rows = operand.rows;
    if (operand.kind == Kind::kFolded) {
      cost.flops +=
          int64_t{backward ? 4 : 2} * rows * format.rank * operand.head_width;
      if (backward) {
        rows =
            rows / format.rank * 2 * Tiles(operand.head_width, kTile) * kTile;
      }
    }
    most = std::max(most, rows);
    cost.bytes += 4 * (int64_t{operand.factor.wide} * operand.factor.rank +
                       int64_t{operand.other.wide} * operand.other.rank) +
                  int64_t{operand.rows} * format.rank *
                      BytesEach(format.bf16 && !backward);
  }
  const int blocks =
      Tiles(int64_t{most} * format.rank, int64_t{kTile} * kTile * kWarps);
  return {{dim3(blocks, weights.count + 1), kThreads}, cost};
}

}  // namespace

void Pack(const Queue& queue, Format format, const SublayerWeights& weights,
          std::span<float> cleared) {
  PackingWork work = WorkOf(format, weights, /*backward=*/false);
  work.cost.bytes += static_cast<int64_t>(cleared.size_bytes());
  WithFormat(format, [&]<typename T, int kRank>() {
    Launch<PackFactors<T, kRank>>(queue, work.grid, work.cost, weights,
                                  cleared.data(), std::ssize(cleared));
  });
}

void UnpackGradients(const Queue& queue, Format format,
                     const SublayerWeights& weights) {
  const PackingWork work = WorkOf(format, weights, /*backward=*/true);
  WithFormat(format, [&]<typename T, int kRank>() {
    Launch<UnpackFactors<kRank>>(queue, work.grid, work.cost, weights);
  });
}

}  // namespace rankfold::fused::cuda
