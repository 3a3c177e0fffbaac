#include "core/layers/decomposition.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_eigh.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>
#include <numeric>

#include "core/schema/shapes.h"

namespace rankfold {
namespace {

using at::Tensor;

// The padded matrix's axes.
struct Axes {
  explicit Axes(const v1::LayerPlan& layer)
      : modes(layer.row_modes().begin(), layer.row_modes().end()),
        rows(Product(modes)) {
    modes.insert(modes.end(), layer.column_modes().begin(),
                 layer.column_modes().end());
    columns = Product(modes) / rows;
    const bool paired = layer.format() == v1::LayerPlan::FORMAT_TTM;
    for (int64_t k = 0; k < std::ssize(modes); ++k) {
      order.push_back(paired ? k / 2 + k % 2 * layer.row_modes_size() : k);
    }
  }

  // The row modes, then the column modes.
  Shape modes;
  int64_t rows, columns;
  // Of those, as the cores have them.
  Shape order;
};

double SquaredNorm(const Tensor& tensor) {
  // By rows, because one long sum in single precision drifts.
  return at::linalg_vector_norm(tensor, 2, {-1})
      .to(at::kDouble)
      .square()
      .sum()
      .item<double>();
}

// Equal norms give the least penalty, and let one learning rate suit all cores.
void Balance(std::vector<Tensor>& cores) {
  std::vector<double> logs;
  logs.reserve(cores.size());
  for (const Tensor& core : cores) {
    logs.push_back(std::log(SquaredNorm(core)) / 2);
  }
  const double mean =
      std::reduce(logs.begin(), logs.end()) / static_cast<double>(logs.size());
  for (size_t k = 0; std::isfinite(mean) && k < cores.size(); ++k) {
    cores[k] = cores[k] * std::exp(mean - logs[k]);
  }
}

// `source` is one tensor with all the modes, or a core for each, of which all
// but the first have orthonormal rows.
Decomposition Sweep(const v1::LayerPlan& layer,
                    const std::vector<Tensor>& source) {
  const std::vector<Shape> shapes = CoreShapes(layer, layer.ranks());
  Decomposition result{.whole = SquaredNorm(source[0])};
  Tensor rest = source[0];
  for (size_t k = 0; k + 1 < shapes.size(); ++k) {
    const int64_t rank = shapes[k].back();
    const Tensor unfolded = rest.reshape({Product(shapes[k]) / rank, -1});
    const Tensor vectors = LeadingVectors(unfolded, rank);
    rest = vectors.t().mm(unfolded);
    result.lost += SquaredNorm(unfolded.addmm(vectors, rest, 1, -1));
    result.cores.push_back(vectors.reshape(shapes[k]));
    if (source.size() > 1) rest = rest.mm(source[k + 1].flatten(1));
  }
  result.cores.push_back(rest.reshape(shapes.back()));
  Balance(result.cores);
  return result;
}

}  // namespace

Tensor LeadingVectors(const Tensor& matrix, int64_t rank) {
  const auto orthonormal = [](const Tensor& columns) {
    return std::get<0>(at::linalg_qr(columns));
  };
  Tensor basis = orthonormal(
      matrix
          .new_empty({matrix.size(0), std::min(matrix.size(0), 2 * rank + 32)})
          .normal_(0, 1, at::detail::createCPUGenerator(1)));
  for (int round = 0; round < 6 && basis.size(1) < basis.size(0); ++round) {
    basis = orthonormal(matrix.mm(matrix.t().mm(basis)));
  }
  const Tensor projected = basis.t().mm(matrix).to(at::kDouble);
  const Tensor rising =
      std::get<1>(at::linalg_eigh(projected.mm(projected.t())));
  return basis.mm(rising.flip(1).narrow(1, 0, rank).to(at::kFloat));
}

Tensor Expand(const v1::LayerPlan& layer, const std::vector<Tensor>& cores) {
  Tensor product = cores[0].flatten(0, -2);
  for (size_t k = 1; k < cores.size(); ++k) {
    product = product.mm(cores[k].flatten(1))
                  .unflatten(1, cores[k].sizes().slice(1))
                  .flatten(0, -2);
  }
  const Axes axes(layer);
  Shape sizes;
  Shape back(axes.order.size());
  for (const int64_t axis : axes.order) {
    back[axis] = std::ssize(sizes);
    sizes.push_back(axes.modes[axis]);
  }
  return product.reshape(sizes)
      .permute(back)
      .reshape({axes.rows, axes.columns})
      .narrow(0, 0, layer.rows())
      .narrow(1, 0, layer.columns());
}

Decomposition Decompose(const v1::LayerPlan& layer, const Tensor& matrix) {
  const Axes axes(layer);
  return Sweep(
      layer, {at::constant_pad_nd(matrix, {0, axes.columns - layer.columns(), 0,
                                           axes.rows - layer.rows()})
                  .reshape(axes.modes)
                  .permute(axes.order)
                  .contiguous()});
}

Decomposition ChangeRanks(const v1::LayerPlan& layer,
                          std::vector<Tensor> cores) {
  for (size_t k = cores.size() - 1; k > 0; --k) {
    const auto [q, r] = at::linalg_qr(cores[k].flatten(1).t());
    cores[k] = q.t().unflatten(1, cores[k].sizes().slice(1));
    cores[k - 1] = cores[k - 1].matmul(r.t());
  }
  return Sweep(layer, cores);
}

}  // namespace rankfold
