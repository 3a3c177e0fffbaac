#include "kernels/cuda/products.h"

#include "kernels/cuda/block_product.h"

namespace rankfold::fused::cuda {
namespace {

// The tokens that one block sums before it adds to the shared result.
constexpr int kTokensInSum = 256;

template <typename T, bool kTransposed>
__global__ void ProductKernel(ConstMatrix a, ConstMatrix b, Matrix c,
                              const float* bias, bool add) {
  const Range rows = TileOf(blockIdx.x, kTile, c.rows);
  const Range columns = TileOf(blockIdx.y, kTile, c.columns);
  const Matrix own = RowsOf(c, rows).Columns(columns.begin, columns.size);
  BlockProduct(Shared<Stage<T>>(), {rows.size, columns.size, a.columns},
               Plain(RowsOf(a, rows)),
               OperandOf<kTransposed>(
                   kTransposed ? RowsOf(b, columns)
                               : b.Columns(columns.begin, columns.size)),
               [=](int i, int j, float value) {
                 if (bias != nullptr) value += bias[columns.begin + j];
                 own.Row(i)[j] = add ? own.Row(i)[j] + value : value;
               });
}

template <typename T>
__global__ void SumOverTokensKernel(ConstMatrix a, ConstMatrix b, Matrix c) {
  const Range tokens = TileOf(blockIdx.x, kTokensInSum, a.rows);
  const Range rows = TileOf(blockIdx.y, kTile, c.rows);
  const Range columns = TileOf(blockIdx.z, kTile, c.columns);
  BlockProduct(
      Shared<Stage<T>>(), {rows.size, columns.size, tokens.size},
      Transposed(RowsOf(a, tokens).Columns(rows.begin, rows.size)),
      Plain(RowsOf(b, tokens).Columns(columns.begin, columns.size)),
      AtomicAddTo(RowsOf(c, rows).Columns(columns.begin, columns.size)));
}

__global__ void SumRowsKernel(ConstMatrix a, float* sums) {
  const Range rows = TileOf(blockIdx.x, kTile, a.rows);
  const int64_t column = int64_t{blockIdx.y} * kThreads + Thread();
  if (column >= a.columns) return;
  float sum = 0;
  for (int64_t i = rows.begin; i < rows.end(); ++i) sum += a.Row(i)[column];
  atomicAdd(sums + column, sum);
}

template <bool kTransposed>
void LaunchProduct(const Runtime& runtime, ConstMatrix a, ConstMatrix b,
                   Matrix c, const float* bias, bool add) {
  WithOperandType(runtime, [&]<typename T>(T) {
    Launch(runtime, ProductKernel<T, kTransposed>,
           {Blocks(c.rows, kTile), Blocks(c.columns, kTile)}, a, b, c, bias,
           add);
  });
}

}  // namespace

void Multiply(const Runtime& runtime, ConstMatrix a, ConstMatrix b, Matrix c,
              const float* bias) {
  LaunchProduct<false>(runtime, a, b, c, bias, /*add=*/false);
}

void MultiplyByTransposed(const Runtime& runtime, ConstMatrix a, ConstMatrix b,
                          Matrix c, bool add) {
  LaunchProduct<true>(runtime, a, b, c, nullptr, add);
}

void SumOverTokens(const Runtime& runtime, ConstMatrix a, ConstMatrix b,
                   Matrix c) {
  Zero(runtime, c);
  WithOperandType(runtime, [&]<typename T>(T) {
    Launch(runtime, SumOverTokensKernel<T>,
           {Blocks(a.rows, kTokensInSum), Blocks(c.rows, kTile),
            Blocks(c.columns, kTile)},
           a, b, c);
  });
}

void SumRows(const Runtime& runtime, ConstMatrix a, Matrix sums) {
  Zero(runtime, sums);
  Launch(runtime, SumRowsKernel,
         {Blocks(a.rows, kTile), Blocks(a.columns, kThreads)}, a, sums.data);
}

void CudaPasses::Project(ConstMatrix x, ConstMatrix a, Matrix thin) const {
  Multiply(runtime_, x, a, thin);
}

void CudaPasses::ProjectBackward(ConstMatrix x, ConstMatrix a,
                                 ConstMatrix thin_gradient, Matrix x_gradient,
                                 Matrix a_gradient) const {
  MultiplyByTransposed(runtime_, thin_gradient, a, x_gradient, /*add=*/true);
  SumOverTokens(runtime_, x, thin_gradient, a_gradient);
}

}  // namespace rankfold::fused::cuda
