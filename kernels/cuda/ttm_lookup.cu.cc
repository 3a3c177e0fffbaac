// A block computes one token's row. Repeated ids are not merged, because their
// number would have to be read back.

#include "kernels/cuda/block_product.h"

namespace rankfold::fused::cuda {
namespace {

template <typename T>
struct Slices {
  __device__ Slices(const TtmLookup& layer, MatrixView<T> all_left,
                    MatrixView<T> all_right)
      : left(all_left.Rows(layer.ids[blockIdx.x] / all_right.rows, 1)
                 .Reshaped(layer.left_modes, layer.rank)),
        right(all_right.Rows(layer.ids[blockIdx.x] % all_right.rows, 1)
                  .Reshaped(layer.rank, layer.right_modes)) {}

  MatrixView<T> left, right;
};

__global__ void ForwardKernel(TtmLookup layer, Matrix output) {
  const Slices<const float> slices(layer, layer.left, layer.right);
  const Matrix row =
      output.Rows(blockIdx.x, 1).Reshaped(layer.left_modes, layer.right_modes);
  BlockProduct(Shared<Stage<float>>(), {row.rows, row.columns, layer.rank},
               Plain(slices.left), Plain(slices.right),
               [=](int i, int j, float value) { row.Row(i)[j] = value; });
}

__global__ void BackwardKernel(TtmLookup layer, ConstMatrix output_gradient,
                               Matrix left_gradient, Matrix right_gradient) {
  auto& stage = Shared<Stage<float>>();
  const Slices<const float> slices(layer, layer.left, layer.right);
  const Slices<float> sums(layer, left_gradient, right_gradient);
  const ConstMatrix row = output_gradient.Rows(blockIdx.x, 1)
                              .Reshaped(layer.left_modes, layer.right_modes);
  BlockProduct(stage, {row.rows, layer.rank, row.columns}, Plain(row),
               Transposed(slices.right), AtomicAddTo(sums.left));
  BlockProduct(stage, {layer.rank, row.columns, row.rows},
               Transposed(slices.left), Plain(row), AtomicAddTo(sums.right));
}

}  // namespace

void CudaPasses::Forward(const TtmLookup& layer, Matrix output) const {
  Launch(runtime_, ForwardKernel, Blocks(output.rows, 1), layer, output);
}

void CudaPasses::Backward(const TtmLookup& layer, ConstMatrix output_gradient,
                          Matrix left_gradient, Matrix right_gradient) const {
  Zero(runtime_, left_gradient);
  Zero(runtime_, right_gradient);
  Launch(runtime_, BackwardKernel, Blocks(output_gradient.rows, 1), layer,
         output_gradient, left_gradient, right_gradient);
}

}  // namespace rankfold::fused::cuda
