#include <vector>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd/simd.h"

namespace rankfold::fused::cpu {
namespace {

// Gated cores, and the products of the run's first cores.
class Partials {
 public:
  Partials(std::span<const Core> run, size_t products)
      : buffers_(2 * run.size()) {
    for (const Core& core : run) gated_.push_back(Gate(core));
    products_.push_back(
        gated_[0].Reshaped(run[0].left_rank * run[0].modes, run[0].right_rank));
    for (size_t k = 1; k < products; ++k) {
      const int64_t rows = products_.back().rows;
      const Matrix next =
          buffers_[run.size() + k].Packed(rows, gated_[k].columns);
      Multiply(products_.back(), gated_[k], next);
      products_.push_back(
          next.Reshaped(rows * run[k].modes, run[k].right_rank));
    }
  }

  // (left rank, modes * right rank)
  ConstMatrix gated(size_t k) const { return gated_[k]; }
  // Of cores 0 to k, with the right rank as its columns.
  ConstMatrix product(size_t k) const { return products_[k]; }

 private:
  ConstMatrix Gate(const Core& core) {
    const int64_t columns = core.modes * core.right_rank;
    if (core.gate == nullptr) {
      return {core.values, core.left_rank, columns, columns};
    }
    const Matrix gated =
        buffers_[gated_.size()].Packed(core.left_rank, columns);
    for (int64_t at = 0; at < core.left_rank * columns; at += core.right_rank) {
      for (int64_t j = 0; j < core.right_rank; ++j) {
        gated.data[at + j] = core.values[at + j] * core.gate[j];
      }
    }
    return gated;
  }

  std::vector<Buffer> buffers_;
  std::vector<ConstMatrix> gated_, products_;
};

// Splits the gated core's gradient, in core.gradient, between core and gate.
void Ungate(const Core& core) {
  if (core.gate == nullptr) return;
  const int64_t size = core.left_rank * core.modes * core.right_rank;
  for (int64_t at = 0; at < size; at += core.right_rank) {
    for (int64_t j = 0; j < core.right_rank; ++j) {
      core.gate_gradient[j] += core.gradient[at + j] * core.values[at + j];
      core.gradient[at + j] *= core.gate[j];
    }
  }
}

Matrix GradientOf(const Core& core) {
  return Matrix{core.gradient}.Reshaped(core.left_rank,
                                        core.modes * core.right_rank);
}

void Merge(std::span<const Core> run, float* product) {
  const Partials partials(run, run.size());
  const ConstMatrix whole = partials.product(run.size() - 1);
  const int64_t size = whole.rows * whole.columns;
  Copy(whole.Reshaped(1, size), {product, 1, size, size});
}

void MergeBackward(std::span<const Core> run, const float* product_gradient) {
  const Partials partials(run, run.size() - 1);
  ConstMatrix incoming{product_gradient};
  Buffer buffers[2];
  Buffer transposed;
  for (size_t k = run.size() - 1; k > 0; --k) {
    const ConstMatrix before = partials.product(k - 1);
    const Matrix gradient = GradientOf(run[k]);
    incoming = incoming.Reshaped(before.rows, gradient.columns);
    Zero(gradient);
    TransposedMultiplyAdd(before, incoming, gradient);
    Ungate(run[k]);
    const Matrix outgoing = buffers[k % 2].Packed(before.rows, before.columns);
    Multiply(incoming, transposed.TransposeOf(partials.gated(k)), outgoing);
    incoming = outgoing;
  }
  const Matrix gradient = GradientOf(run[0]);
  Copy(incoming.Reshaped(gradient.rows, gradient.columns), gradient);
  Ungate(run[0]);
}

}  // namespace

void CpuPasses::Forward(std::span<const MergeRun> runs) const {
  InParallel(std::ssize(runs), 1, [&](int, Range range) {
    for (const MergeRun& run : runs.subspan(range.begin, range.size)) {
      Merge(run.cores, run.product);
    }
  });
}

void CpuPasses::Backward(std::span<const MergeRun> runs) const {
  InParallel(std::ssize(runs), 1, [&](int, Range range) {
    for (const MergeRun& run : runs.subspan(range.begin, range.size)) {
      MergeBackward(run.cores, run.product);
    }
  });
}

}  // namespace rankfold::fused::cpu
