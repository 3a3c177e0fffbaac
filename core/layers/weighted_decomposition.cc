#include "core/layers/weighted_decomposition.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_cholesky.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>

#include <algorithm>

#include "core/schema/shapes.h"

namespace rankfold {
namespace {

using at::Tensor;

// Of the mean variance. It keeps a place for directions that the sample missed.
constexpr double kDamping = 0.01;

// L, where a damped covariance is L L'.
class Root {
 public:
  Root(const Tensor& covariance, int64_t size) {
    if (!covariance.defined()) {
      root_ = at::ones({size});
      return;
    }
    const Tensor damped =
        covariance.to(at::kDouble, false, /*copy=*/true).nan_to_num_(0, 0, 0);
    const Tensor diagonal = damped.dim() == 1 ? damped : damped.diagonal();
    damped.div_(diagonal.mean().clamp_min(1e-300));
    diagonal.add_(kDamping);
    root_ = (damped.dim() == 1 ? damped.sqrt() : at::linalg_cholesky(damped))
                .to(at::kFloat);
  }

  // L' x
  Tensor Weigh(const Tensor& x) const {
    return root_.dim() == 1 ? x * root_.unsqueeze(1) : root_.t().mm(x);
  }

  // The inverse of that.
  Tensor Unweigh(const Tensor& x) const {
    return root_.dim() == 1
               ? x / root_.unsqueeze(1)
               : at::linalg_solve_triangular(root_.t(), x, /*upper=*/true);
  }

 private:
  Tensor root_;
};

// Two factors whose product stands in for `matrix`.
std::pair<Tensor, Tensor> Factors(const Tensor& matrix, const Root& rows,
                                  const Root& columns, int64_t rank) {
  const Tensor weighted = rows.Weigh(matrix);
  const Tensor vectors = LeadingVectors(columns.Weigh(weighted.t()).t(), rank);
  return {rows.Unweigh(vectors), vectors.t().mm(weighted)};
}

// Equal norms let one learning rate suit both, and round equally well.
void BalanceFactors(Tensor& left, Tensor& right) {
  const auto norms = [](const Tensor& factor, int64_t axis) {
    return at::linalg_vector_norm(factor, 2, {axis}).clamp_min(1e-6);
  };
  const Tensor scales = (norms(right, 1) / norms(left, 0)).sqrt();
  left = left * scales;
  right = right / scales.unsqueeze(1);
}

double SumOfSquares(const Tensor& matrix) {
  return matrix.square().sum(1).to(at::kDouble).sum().item<double>();
}

}  // namespace

Decomposition DecomposeWeighted(const v1::LayerPlan& layer,
                                const Tensor& matrix,
                                const LayerStatistics& statistics) {
  // Such cores mix rows with columns, so there are no two sides to weigh.
  if (layer.embedding() && !IsPlainTable(layer)) {
    return Decompose(layer, matrix);
  }
  const Root inputs(statistics.inputs, layer.rows());
  const Root gradients(statistics.gradients, layer.columns());
  const int middle = layer.embedding() ? 0 : layer.row_modes_size() - 1;
  const int64_t rank =
      std::min<int64_t>({layer.ranks(middle), layer.rows(), layer.columns()});
  Tensor left;
  Tensor right;
  if (layer.embedding()) {
    // From this side, a token that the data lacks gets its projection too.
    std::tie(right, left) = Factors(matrix.t(), gradients, inputs, rank);
    left = left.t();
    right = right.t();
  } else {
    std::tie(left, right) = Factors(matrix, inputs, gradients, rank);
  }
  BalanceFactors(left, right);
  const std::vector<Shape> shapes = CoreShapes(layer, layer.ranks());
  Decomposition result =
      shapes.size() == 2
          ? Decomposition{{left.reshape(shapes[0]), right.reshape(shapes[1])}}
          : Decompose(layer, left.mm(right));
  result.whole = SumOfSquares(matrix);
  result.lost = SumOfSquares(matrix - Expand(layer, result.cores));
  return result;
}

}  // namespace rankfold
