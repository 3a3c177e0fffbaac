#ifndef RANKFOLD_KERNELS_CUDA_BLOCK_PRODUCT_H_
#define RANKFOLD_KERNELS_CUDA_BLOCK_PRODUCT_H_

#include <mma.h>

#include "kernels/cuda/launch.h"

// The one matrix product of every CUDA kernel. A whole block computes it on
// tensor cores. Operands are functions of (row, column), and each result goes
// to a function, so an activation or a mask fuses into either end, and any size
// works with no padding in memory.

namespace rankfold::fused::cuda {

// A block's tile of results is kTile square, and each warp has 16 of its rows.
inline constexpr int kTile = 64;
inline constexpr int kDepth = 32;

template <typename T>
struct TensorCore;

template <>
struct TensorCore<float> {
  using Precision = nvcuda::wmma::precision::tf32;
  static constexpr int kStep = 8;
  __device__ static float Round(float x) {
    return nvcuda::wmma::__float_to_tf32(x);
  }
};

template <>
struct TensorCore<__nv_bfloat16> {
  using Precision = __nv_bfloat16;
  static constexpr int kStep = 16;
  __device__ static __nv_bfloat16 Round(float x) { return __float2bfloat16(x); }
};

// Shared memory for BlockProduct. The extra columns spread rows over the banks.
template <typename T>
union alignas(32) Stage {
  struct {
    T a[kTile][kDepth + 8];
    T b[kDepth][kTile + 8];
  } in;
  float out[kTile][kTile + 4];
};

// A kernel's own tile of intermediate values, in shared memory.
struct Tile {
  float at[kTile][kTile + 1];

  __device__ ConstMatrix View() const {
    return {at[0], kTile, kTile, kTile + 1};
  }
};

// `kRowWise` says that a row's entries are neighbours in memory, so that
// neighbouring threads should read them.
template <bool kRowWise, typename Read>
struct Operand {
  Read read;
};

template <bool kRowWise, typename Read>
__device__ Operand<kRowWise, Read> Reading(Read read) {
  return {read};
}

template <bool kTransposed>
__device__ auto OperandOf(ConstMatrix m) {
  return Reading<!kTransposed>(
      [=](int i, int j) { return kTransposed ? m.Row(j)[i] : m.Row(i)[j]; });
}

__device__ inline auto Plain(ConstMatrix m) { return OperandOf<false>(m); }
__device__ inline auto Transposed(ConstMatrix m) { return OperandOf<true>(m); }

// For results that only this block touches, and for those that others do too.
__device__ inline auto AddTo(Matrix m) {
  return [=](int i, int j, float value) { m.Row(i)[j] += value; };
}
__device__ inline auto AtomicAddTo(Matrix m) {
  return [=](int i, int j, float value) { atomicAdd(m.Row(i) + j, value); };
}

// Copies kRows x kColumns entries from (top, left), with zeros past the edges.
template <int kRows, int kColumns, typename T, int kStride, bool kRowWise,
          typename Read>
__device__ void Load(const Operand<kRowWise, Read>& operand, int top, int left,
                     int rows, int columns, T (*to)[kStride]) {
#pragma unroll 4
  for (int item = Thread(); item < kRows * kColumns; item += kThreads) {
    const int i = kRowWise ? item / kColumns : item % kRows;
    const int j = kRowWise ? item % kColumns : item / kRows;
    const bool inside = top + i < rows && left + j < columns;
    to[i][j] =
        TensorCore<T>::Round(inside ? operand.read(top + i, left + j) : 0.0F);
  }
}

struct Sizes {
  __device__ Sizes(int64_t rows, int64_t columns, int64_t depth)
      : m(static_cast<int>(rows)),
        n(static_cast<int>(columns)),
        k(static_cast<int>(depth)) {}

  int m, n, k;
};

// Leaves the tile of a * b that starts at (top, left) in stage.out.
template <typename T, typename A, typename B>
__device__ void TileProduct(Stage<T>& stage, Sizes size, int top, int left,
                            const A& a, const B& b) {
  namespace wmma = nvcuda::wmma;
  using Precision = typename TensorCore<T>::Precision;
  constexpr int kStep = TensorCore<T>::kStep;
  const int row = Thread() / kWarp * 16;
  wmma::fragment<wmma::accumulator, 16, 16, kStep, float> sums[kTile / 16];
#pragma unroll
  for (auto& sum : sums) wmma::fill_fragment(sum, 0.0F);
  for (int depth = 0; depth < size.k; depth += kDepth) {
    Load<kTile, kDepth>(a, top, depth, size.m, size.k, stage.in.a);
    Load<kDepth, kTile>(b, depth, left, size.k, size.n, stage.in.b);
    __syncthreads();
    // Fragments past an edge are skipped, so the work falls with the ranks.
    for (int k = 0; k < kDepth && depth + k < size.k && top + row < size.m;
         k += kStep) {
      wmma::fragment<wmma::matrix_a, 16, 16, kStep, Precision, wmma::row_major>
          from_a;
      wmma::fragment<wmma::matrix_b, 16, 16, kStep, Precision, wmma::row_major>
          from_b;
      wmma::load_matrix_sync(from_a, &stage.in.a[row][k], kDepth + 8);
#pragma unroll
      for (int j = 0; j < kTile; j += 16) {
        if (left + j >= size.n) break;
        wmma::load_matrix_sync(from_b, &stage.in.b[k][j], kTile + 8);
        wmma::mma_sync(sums[j / 16], from_a, from_b, sums[j / 16]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < kTile; j += 16) {
    wmma::store_matrix_sync(&stage.out[row][j], sums[j / 16], kTile + 4,
                            wmma::mem_row_major);
  }
  __syncthreads();
}

// Calls finish(i, j, value) once for each entry of a * b. All threads of the
// block must call this. Unless it is empty, it ends with a barrier.
template <typename T, typename A, typename B, typename Finish>
__device__ void BlockProduct(Stage<T>& stage, Sizes size, const A& a,
                             const B& b, const Finish& finish) {
  for (int top = 0; top < size.m; top += kTile) {
    for (int left = 0; left < size.n; left += kTile) {
      TileProduct(stage, size, top, left, a, b);
      const int j = Thread() % kTile;
      for (int i = Thread() / kTile;
           i < kTile && top + i < size.m && left + j < size.n;
           i += kThreads / kTile) {
        finish(top + i, left + j, stage.out[i][j]);
      }
      __syncthreads();
    }
  }
}

}  // namespace rankfold::fused::cuda

#endif  // RANKFOLD_KERNELS_CUDA_BLOCK_PRODUCT_H_
