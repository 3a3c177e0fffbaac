// A warp computes one token's row. Repeated ids are not merged, because their
// number would have to be read back.

#include "kernels/cuda/tiles.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;

// In this order of a tile's columns or depth, a lane's four are neighbours.
__device__ int Regrouped(int column) {
  return column % 8 / 2 * 4 + column / 8 * 2 + column % 2;
}

// A matrix, or its transpose, with zeros past its edges.
template <typename U, bool kTransposed>
struct Operand {
  // The depth is regrouped, and with `kRegroup` the rows are too.
  template <typename T, bool kRegroup>
  __device__ Fragment<T> Load(int row, int depth) const {
    const int k = depth + Lane() % 4 * 4;
    const auto row_of = [&](int half) {
      return row + (kRegroup ? Regrouped(RowOfHalf(half)) : RowOfHalf(half));
    };
    // Aligned groups of four lie wholly inside or outside.
    const bool aligned = this->depth() % 4 == 0;
    Sums tile{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = row_of(half);
      const bool inside = i < rows() && k < this->depth();
      const U* first = kTransposed ? matrix.At(k, i) : matrix.At(i, k);
      Vector<float, 4> four{};
      if (!kTransposed && aligned) {
        if (inside) four = ReadVector<4>(first);
      } else {
        const int count = inside ? this->depth() - k : 0;
        for (int q = 0; q < 4; ++q) {
          if (q < count) {
            four.at[q] = Read(first + q * (kTransposed ? matrix.columns : 1));
          }
        }
      }
      for (int q = 0; q < 4; ++q) tile.at[EntryAt(half, q)] = four.at[q];
    }
    return Round<T>(tile);
  }
  __device__ int rows() const {
    return kTransposed ? matrix.columns : matrix.rows;
  }
  __device__ int depth() const {
    return kTransposed ? matrix.rows : matrix.columns;
  }

  Rows<const U> matrix;
};

// Gives a * transpose(b) to put(address, four values, how many are inside).
template <typename T, typename A, typename B, typename U, typename Put>
__device__ void Multiply(const A& a, const B& b, U* result, const Put& put) {
  // Several tiles at once share the loads of `a`, and overlap those of `b`.
  constexpr int kTogether = 3;
#pragma unroll 1
  for (int row = 0; row < a.rows(); row += kTile) {
#pragma unroll 1
    for (int column = 0; column < b.rows(); column += kTogether * kTile) {
      Sums sums[kTogether] = {};
#pragma unroll 1
      for (int depth = 0; depth < a.depth(); depth += kTile) {
        const Fragment<T> left = a.template Load<T, false>(row, depth);
#pragma unroll
        for (int n = 0; n < kTogether; ++n) {
          if (column + n * kTile >= b.rows()) break;
          MultiplyAdd(sums[n], left,
                      b.template Load<T, true>(column + n * kTile, depth));
        }
      }
#pragma unroll
      for (int n = 0; n < kTogether; ++n) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int i = row + RowOfHalf(half);
          const int j = column + n * kTile + Lane() % 4 * 4;
          if (i >= a.rows() || j >= b.rows()) continue;
          Vector<float, 4> four;
          for (int q = 0; q < 4; ++q) four.at[q] = sums[n].at[EntryAt(half, q)];
          // Only whole, aligned rows can take four at once.
          put(result + (i * b.rows() + j), four,
              b.rows() % 4 == 0 ? 0 : b.rows() - j);
        }
      }
    }
  }
}

struct Slices {
  __device__ Slices(const TtmLookup& layer, int token) {
    const auto id = static_cast<uint32_t>(layer.ids[token]);
    const auto radix = static_cast<uint32_t>(layer.right.rows);
    const auto rank = static_cast<int>(layer.rank);
    left = {layer.left.Row(id / radix), static_cast<int>(layer.left_modes),
            rank};
    right = {layer.right.Row(id % radix), rank,
             static_cast<int>(layer.right_modes)};
  }

  Rows<const float> left, right;
};

template <typename T>
__global__ void LookUp(TtmLookup layer, T* output) {
  const int token = BlockX() * kWarps + Warp();
  if (token >= std::ssize(layer.ids)) return;
  const Slices slices(layer, token);
  Multiply<T>(Operand<float, false>{slices.left},
              Operand<float, true>{slices.right},
              output + token * layer.left_modes * layer.right_modes,
              [](T* to, const Vector<float, 4>& four, int singly) {
                if (singly == 0) return WriteVector(four, to);
                for (int q = 0; q < 4; ++q) {
                  if (q < singly) Write(four.at[q], to + q);
                }
              });
}

template <typename T>
__global__ void LookUpGradient(TtmLookup layer, const T* incoming,
                               float* left_gradient, float* right_gradient) {
  const int token = BlockX() * kWarps + Warp();
  if (token >= std::ssize(layer.ids)) return;
  const Slices slices(layer, token);
  const Rows<const T> row{
      incoming + token * layer.left_modes * layer.right_modes, slices.left.rows,
      slices.right.columns};
  const auto add = [](float* to, const Vector<float, 4>& four, int singly) {
    if (singly == 0) {
      return ptx::AtomicAdd4(to, four.at[0], four.at[1], four.at[2],
                             four.at[3]);
    }
    for (int q = 0; q < 4; ++q) {
      if (q < singly) atomicAdd(to + q, four.at[q]);
    }
  };
  Multiply<T>(Operand<T, false>{row}, Operand<float, false>{slices.right},
              left_gradient + (slices.left.data - layer.left.data), add);
  Multiply<T>(Operand<float, true>{slices.left}, Operand<T, true>{row},
              right_gradient + (slices.right.data - layer.right.data), add);
}

Cost CostOf(const TtmLookup& layer, bool bf16, int64_t products) {
  const int64_t entries =
      std::ssize(layer.ids) * layer.left_modes * layer.right_modes;
  return {
      2 * products * entries * layer.rank,
      BytesEach(bf16) * entries + 4 * products *
                                      (layer.left.rows * layer.left.columns +
                                       layer.right.rows * layer.right.columns)};
}

Grid GridOf(const TtmLookup& layer) {
  return {dim3(Tiles(std::ssize(layer.ids), kWarps)), kThreads};
}

}  // namespace

void Forward(const Queue& queue, const TtmLookup& layer, bool bf16,
             void* output) {
  WithType(bf16, [&]<typename T>() {
    Launch<LookUp<T>>(queue, GridOf(layer), CostOf(layer, bf16, 1), layer,
                      static_cast<T*>(output));
  });
}

void Backward(const Queue& queue, const TtmLookup& layer, bool bf16,
              const void* incoming, float* left_gradient,
              float* right_gradient) {
  WithType(bf16, [&]<typename T>() {
    Launch<LookUpGradient<T>>(queue, GridOf(layer), CostOf(layer, bf16, 2),
                              layer, static_cast<const T*>(incoming),
                              left_gradient, right_gradient);
  });
}

}  // namespace rankfold::fused::cuda
