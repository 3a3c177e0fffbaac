#ifndef RANKFOLD_KERNELS_CUDA_SHARED_MATRIX_H_
#define RANKFOLD_KERNELS_CUDA_SHARED_MATRIX_H_

#include "kernels/cuda/tiles.h"

// Matrices in shared memory, and the asynchronous copies that fill them.

namespace rankfold::fused::cuda {

// These extra columns spread a tile's rows over the banks.
inline constexpr int kSkew = 8;

// Of the product that a tile is loaded for. It changes only the speed.
enum class Side : uint8_t { kLeft, kRight };

template <typename T>
struct SharedView {
  __device__ T* At(int row, int column) const {
    return data + row * stride + column;
  }

  __device__ Sums Read(int row, int column) const {
    Sums x;
    if constexpr (kIsBf16<T>) {
      const Fragment<T> pairs = Load<Side::kLeft>(row, column);
      for (int i = 0; i < 8; ++i) {
        x.at[i] =
            i % 2 == 0 ? Low(pairs.at[0][i / 2]) : High(pairs.at[0][i / 2]);
      }
    } else {
      for (int i = 0; i < 8; i += 2) {
        const auto pair =
            ReadVector<2>(At(row + RowOf(i), column + ColumnOf(i)));
        x.at[i] = pair.at[0];
        x.at[i + 1] = pair.at[1];
      }
    }
    return x;
  }

  __device__ void Write(const Sums& x, int row, int column) const {
    for (int i = 0; i < 8; i += 2) {
      WriteVector<2>({x.at[i], x.at[i + 1]},
                     At(row + RowOf(i), column + ColumnOf(i)));
    }
  }

  template <Side kSide = Side::kRight>
  __device__ Fragment<T> Load(int row, int column) const {
    if constexpr (kIsBf16<T>) {
      return LoadMatrices<false, kSide>(row, column);
    } else {
      return Round<T>(Read(row, column));
    }
  }

  template <Side kSide = Side::kRight>
  __device__ Fragment<T> LoadTransposed(int row, int column) const {
    if constexpr (kIsBf16<T>) {
      return LoadMatrices<true, kSide>(row, column);
    } else {
      return Round<T>(
          Gather([&](int i, int j) { return *At(row + j, column + i); }));
    }
  }

  template <bool kTransposed, Side kSide>
  __device__ Fragment<T> LoadMatrices(int row, int column) const {
    constexpr bool kAcrossFirst = kTransposed != (kSide == Side::kRight);
    const T* first = kAcrossFirst
                         ? At(Lane() / 16 * 8 + Lane() % 8, Lane() / 8 % 2 * 8)
                         : At(Lane() % 16, Lane() / 16 * 8);
    Fragment<T> x;
    ptx::LoadMatrices<kTransposed>(x.at[0], first + row * stride + column);
    return kSide == Side::kRight ? Swapped(x) : x;
  }

  T* data;
  int stride;
};

template <typename T>
inline constexpr int kInCopy = 16 / sizeof(T);

// Starts to copy 16 bytes from (row, column), or zeros from past the edges.
template <typename T>
__device__ void FetchPiece(T* to, Rows<const T> from, int row, int column) {
  const bool inside = row < from.rows && column < from.columns;
  ptx::CopyAsync(to, from.At(row, column), inside);
}

// The block's kThreads start to copy so many entries, in whole pieces.
template <int kThreads, typename T>
__device__ void FetchAll(T* to, const T* from, int size) {
#pragma unroll 2
  for (int i = Thread() * kInCopy<T>; i < size; i += kThreads * kInCopy<T>) {
    ptx::CopyAsync(to + i, from + i, /*inside=*/true);
  }
}

template <typename T, int kRows, int kColumns>
struct alignas(16) SharedMatrix {
  __device__ SharedView<T> view() { return {at[0], kColumns + kSkew}; }

  // The block's kThreads must all call these two.
  template <int kThreads>
  __device__ void Fetch(Rows<const T> from, int row, int column) {
    ForEachPiece<kThreads>([&](int i, int j) {
      FetchPiece(&at[i][j], from, row + i, column + j);
    });
  }

  template <int kThreads>
  __device__ void CopyOut(Rows<T> to, int row, int column) {
    ForEachPiece<kThreads>([&](int i, int j) {
      if (row + i >= to.rows || column + j >= to.columns) return;
      using Piece = Vector<uint32_t, 4>;
      *reinterpret_cast<Piece*>(to.At(row + i, column + j)) =
          *reinterpret_cast<const Piece*>(&at[i][j]);
    });
  }

  template <int kThreads, typename Visit>
  __device__ static void ForEachPiece(const Visit& visit) {
    constexpr int kInRow = kColumns / kInCopy<T>;
#pragma unroll
    for (int first = 0; first < kRows * kInRow; first += kThreads) {
      const unsigned piece = first + threadIdx.x;
      if (first + kThreads <= kRows * kInRow || piece < kRows * kInRow) {
        visit(static_cast<int>(piece / kInRow),
              static_cast<int>(piece % kInRow) * kInCopy<T>);
      }
    }
  }

  T at[kRows][kColumns + kSkew];
};

// For all that the block has started to copy.
__device__ inline void FinishCopies() {
  ptx::CommitCopies();
  ptx::WaitForCopies<0>();
  __syncthreads();
}

// Calls use(item, stage) for each item from `begin` up to `end`, once the
// copies of its fetch(item, stage) have arrived. Those of the next items run
// meanwhile. A barrier comes before each use.
template <typename Stage, int kStages, typename Fetch, typename Use>
__device__ void Pipeline(Stage (&stages)[kStages], int begin, int end,
                         const Fetch& fetch, const Use& use) {
#pragma unroll
  for (int ahead = 0; ahead < kStages - 1; ++ahead) {
    if (begin + ahead < end) fetch(begin + ahead, stages[ahead]);
    ptx::CommitCopies();
  }
  int current = 0;
  int spare = kStages - 1;
#pragma unroll 1
  for (int item = begin; item < end; ++item) {
    ptx::WaitForCopies<kStages - 2>();
    __syncthreads();
    if (item + kStages - 1 < end) fetch(item + kStages - 1, stages[spare]);
    ptx::CommitCopies();
    use(item, stages[current]);
    spare = current;
    current = current + 1 == kStages ? 0 : current + 1;
  }
}

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_SHARED_MATRIX_H_
