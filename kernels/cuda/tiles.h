#ifndef RANKFOLD_KERNELS_CUDA_TILES_H_
#define RANKFOLD_KERNELS_CUDA_TILES_H_

#include <cstdint>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/numbers.h"

// Tiles of 16 x 16, spread over a warp's registers as mma.sync has them. Both
// operands and the result have the same layout, so one product feeds the next
// with no memory between them. A whole warp must make each call.

namespace rankfold::fused::cuda {

inline constexpr int kTile = 16;

// A lane has two rows of four entries.
struct Sums {
  float at[8];
};

// Which of its rows a lane's entry is in, and which of its columns.
constexpr int RowHalf(int entry) { return entry / 2 % 2; }
constexpr int ColumnQuarter(int entry) { return entry / 4 * 2 + entry % 2; }
constexpr int EntryAt(int half, int quarter) {
  return quarter / 2 * 4 + half * 2 + quarter % 2;
}

__device__ inline int RowOfHalf(int half) { return Lane() / 4 + 8 * half; }
__device__ inline int ColumnOfQuarter(int quarter) {
  return Lane() % 4 * 2 + (quarter / 2 * 8 + quarter % 2);
}
__device__ inline int RowOf(int entry) { return RowOfHalf(RowHalf(entry)); }
__device__ inline int ColumnOf(int entry) {
  return ColumnOfQuarter(ColumnQuarter(entry));
}

// An operand. For FP32 it has a second part, with what rounding left over.
template <typename T>
struct alignas(16) Fragment {
  static constexpr int kParts = kIsBf16<T> ? 1 : 2;

  uint32_t at[kParts][4];
};

template <typename T>
__device__ Fragment<T> Round(const Sums& x) {
  Fragment<T> rounded;
  for (int i = 0; i < 8; i += 2) {
    const uint32_t pair = ptx::PackBf16(x.at[i], x.at[i + 1]);
    rounded.at[0][i / 2] = pair;
    if constexpr (!kIsBf16<T>) {
      rounded.at[1][i / 2] =
          ptx::PackBf16(x.at[i] - Low(pair), x.at[i + 1] - High(pair));
    }
  }
  return rounded;
}

// mma.sync wants a right operand's registers in this order. A load that fills
// them so, and then swaps them back, saves a move for each.
template <typename T>
__device__ Fragment<T> Swapped(const Fragment<T>& x) {
  Fragment<T> swapped;
  for (int part = 0; part < Fragment<T>::kParts; ++part) {
    for (int i = 0; i < 4; ++i) {
      swapped.at[part][i] = x.at[part][i / 2 + i % 2 * 2];
    }
  }
  return swapped;
}

template <typename T>
__device__ Fragment<T> Transposed(const Fragment<T>& x) {
  Fragment<T> turned = Swapped(x);
  for (auto& part : turned.at) {
    for (uint32_t& pair : part) pair = ptx::TransposeMatrix(pair);
  }
  return turned;
}

// sums += a * transpose(b). With `kMirrored` the terms come in the order that
// b * transpose(a) has them in, so the two round alike.
template <bool kMirrored = false, typename T>
__device__ void MultiplyAdd(Sums& sums, const Fragment<T>& a,
                            const Fragment<T>& b) {
  const auto add = [&](int i, int j) {
    ptx::Mma(sums.at, a.at[i], b.at[j][0], b.at[j][2]);
    ptx::Mma(sums.at + 4, a.at[i], b.at[j][1], b.at[j][3]);
  };
  if constexpr (!kIsBf16<T>) {
    add(kMirrored ? 1 : 0, kMirrored ? 0 : 1);
    add(kMirrored ? 0 : 1, kMirrored ? 1 : 0);
  }
  add(0, 0);
}

__device__ inline Sums Scaled(Sums x, float upper, float lower) {
  for (int i = 0; i < 8; ++i) x.at[i] *= RowHalf(i) == 0 ? upper : lower;
  return x;
}

// The tile whose entries are value(row, column).
template <typename Value>
__device__ Sums Gather(const Value& value) {
  Sums x;
#pragma unroll
  for (int i = 0; i < 8; ++i) x.at[i] = value(RowOf(i), ColumnOf(i));
  return x;
}

// In the first tile of those rows. Constants are added last, so that they
// become an instruction's offset.
template <typename T>
__device__ T* PairAt(Rows<T> matrix, int row, int entry) {
  return matrix.At(row + RowOf(entry), ColumnOfQuarter(0)) + entry / 4 * 8;
}

// Rows past the end read as zeros, and are not written.
template <typename T>
__device__ Sums ReadTile(Rows<T> from, int row, int column) {
  Sums x{};
  for (int i = 0; i < 8; i += 2) {
    if (row + RowOf(i) >= from.rows) continue;
    const auto pair = ReadVector<2>(PairAt(from, row, i) + column);
    x.at[i] = pair.at[0];
    x.at[i + 1] = pair.at[1];
  }
  return x;
}

template <typename T>
__device__ void WriteTile(const Sums& x, Rows<T> to, int row, int column) {
  for (int i = 0; i < 8; i += 2) {
    if (row + RowOf(i) >= to.rows) continue;
    WriteVector<2>({x.at[i], x.at[i + 1]}, PairAt(to, row, i) + column);
  }
}

// In a matrix of sums, a lane's four entries of a row are neighbours, so that
// one atomic instruction adds them.
__device__ inline void AddToSums(const Sums& x, Rows<float> to, int row,
                                 int column) {
  for (int half = 0; half < 2; ++half) {
    if (row + RowOfHalf(half) >= to.rows) continue;
    ptx::AtomicAdd4(to.At(row + RowOfHalf(half), Lane() % 4 * 4) + column,
                    x.at[EntryAt(half, 0)], x.at[EntryAt(half, 1)],
                    x.at[EntryAt(half, 2)], x.at[EntryAt(half, 3)]);
  }
}

__device__ inline Sums ReadSums(Rows<const float> from, int row, int column) {
  Sums x{};
  for (int half = 0; half < 2; ++half) {
    if (row + RowOfHalf(half) >= from.rows) continue;
    const auto four =
        ReadVector<4>(from.At(row + RowOfHalf(half), Lane() % 4 * 4) + column);
    for (int k = 0; k < 4; ++k) x.at[EntryAt(half, k)] = four.at[k];
  }
  return x;
}

// Operands of kRank columns, which Pack has stored as the lanes load them.
template <typename T, int kRank>
struct Packed {
  static constexpr int64_t kInRow = int64_t{kRank} / kTile * kWarp;

  __device__ explicit Packed(const void* data)
      : own(static_cast<const Fragment<T>*>(data) + Lane()) {}

  // Both count tiles.
  __device__ Fragment<T> operator()(int row, int column) const {
    const Fragment<T> stored = own[row * kInRow + int64_t{column} * kWarp];
    return Swapped(stored);
  }
  __device__ Packed From(int row) const {
    Packed later = *this;
    later.own += row * kInRow;
    return later;
  }

  const Fragment<T>* own;
};

// Sixteen rows of a thin matrix.
template <typename T, int kRank>
struct ThinRows {
  static constexpr int kTiles = kRank / kTile;

  __device__ static ThinRows Read(Rows<const T> from, int row, int column) {
    ThinRows rows;
#pragma unroll
    for (int r = 0; r < kTiles; ++r) {
      if constexpr (kIsBf16<T>) {
        for (int i = 0; i < 8; i += 2) {
          const T* pair = PairAt(from, row, i) + column + r * kTile;
          rows.at[r].at[0][i / 2] =
              row + RowOf(i) < from.rows
                  ? *reinterpret_cast<const uint32_t*>(pair)
                  : 0;
        }
      } else {
        rows.at[r] = Round<T>(ReadTile(from, row, column + r * kTile));
      }
    }
    return rows;
  }

  __device__ static ThinRows Read(Packed<T, kRank> from, int tile) {
    ThinRows rows;
#pragma unroll
    for (int r = 0; r < kTiles; ++r) rows.at[r] = from(tile, r);
    return rows;
  }

  // These rows times the transpose of those.
  __device__ Sums Times(const ThinRows& other) const {
    Sums sums{};
#pragma unroll
    for (int r = 0; r < kTiles; ++r) MultiplyAdd(sums, at[r], other.at[r]);
    return sums;
  }

  __device__ Sums Times(Packed<T, kRank> other, int tile) const {
    return Times(Read(other, tile));
  }

  Fragment<T> at[kTiles];
};

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_TILES_H_
