// Operators whose cost does not depend on the batch.

#include <cmath>
#include <vector>

#include "kernels/cpu/merge.h"
#include "kernels/cpu/operators/views.h"
#include "kernels/cpu/parallel.h"

namespace rankfold::cpu {
namespace {

using at::Tensor;
using Run = std::vector<Core>;

// `tensors` is the gates, then the cores. `integers` has, for each run, its
// length and then its cores' gate rows. `gradients` is empty, or like
// `tensors`.
std::vector<Run> ReadRuns(at::TensorList tensors, at::IntArrayRef integers,
                          const Tensors& gradients) {
  const Matrix gates = View(tensors.at(0));
  std::vector<Run> runs;
  size_t index = 1;
  for (size_t at = 0; at < integers.size(); at += integers[at] + 1) {
    TORCH_CHECK(integers[at] > 0, "a run needs a core");
    Run& run = runs.emplace_back();
    for (const int64_t row : integers.slice(at + 1, integers[at])) {
      const Tensor& tensor = tensors.at(index);
      Core core{View(tensor).data, tensor.size(0), 1, tensor.size(-1)};
      for (int k = 1; k + 1 < tensor.dim(); ++k) core.modes *= tensor.size(k);
      TORCH_CHECK(run.empty() || run.back().right_rank == core.left_rank,
                  "neighbouring cores must share a rank");
      TORCH_CHECK(
          row < 0 || (row < gates.rows && core.right_rank <= gates.columns),
          "a core's gates lie outside the gate matrix");
      if (row >= 0) core.gate = gates.Row(row);
      if (!gradients.empty()) {
        core.gradient = View(gradients.at(index)).data;
        if (row >= 0) core.gate_gradient = View(gradients[0]).Row(row);
      }
      run.push_back(core);
      ++index;
    }
  }
  return runs;
}

Tensors MergeCores(at::TensorList tensors, at::IntArrayRef integers,
                   at::ArrayRef<double> reals) {
  const std::vector<Run> runs = ReadRuns(tensors, integers, {});
  Tensors products;
  for (const Run& run : runs) {
    int64_t modes = 1;
    for (const Core& core : run) modes *= core.modes;
    products.push_back(tensors[0].new_empty(
        {run.front().left_rank, modes, run.back().right_rank}));
  }
  InParallel(std::ssize(runs), 1, [&](int, Range range) {
    for (int64_t i = range.begin; i < range.end(); ++i) {
      Merge(runs[i], products[i].data_ptr<float>());
    }
  });
  return products;
}

Tensors MergeCoresBackward(at::TensorList tensors, at::IntArrayRef integers,
                           at::ArrayRef<double> reals) {
  size_t run_count = 0;
  for (size_t at = 0; at < integers.size(); at += integers[at] + 1) ++run_count;
  const size_t inputs = tensors.size() - run_count;
  Tensors gradients = {ZerosLike(tensors[0])};
  for (size_t i = 1; i < inputs; ++i) {
    gradients.push_back(EmptyLike(tensors[i]));
  }
  const std::vector<Run> runs = ReadRuns(tensors, integers, gradients);
  InParallel(std::ssize(runs), 1, [&](int, Range range) {
    for (int64_t i = range.begin; i < range.end(); ++i) {
      MergeBackward(runs[i], tensors[inputs + i].data_ptr<float>());
    }
  });
  return gradients;
}

Tensors AdamW(at::TensorList tensors, at::IntArrayRef integers,
              at::ArrayRef<double> reals) {
  const int64_t size = tensors.at(0).numel();
  const auto flat = [&](size_t i) { return View(tensors.at(i), 1, size).data; };
  const AdamSpan all{flat(0),
                     flat(1),
                     flat(2),
                     flat(3),
                     tensors.size() > 5 ? flat(5) : nullptr,
                     size};
  const float* controls = View(tensors.at(4), 1, 4).data;
  const double rate = controls[0];
  const double step = controls[1];
  const double beta1 = reals.at(0);
  const double beta2 = reals.at(1);
  const AdamCoefficients coefficients{
      .gradient_scale = controls[2],
      .l2 = controls[3],
      .first_blend = static_cast<float>(1 - beta1),
      .second_blend = static_cast<float>(1 - beta2),
      .step_size = static_cast<float>(rate / (1 - std::pow(beta1, step))),
      .second_correction = static_cast<float>(1 / (1 - std::pow(beta2, step))),
      .epsilon = static_cast<float>(reals.at(2)),
      .decay = static_cast<float>(1 - rate * reals.at(3))};
  InParallel(size, 8192, [&](int, Range range) {
    const int64_t at = range.begin;
    AdamUpdate({all.values + at, all.gradients + at, all.first_moments + at,
                all.second_moments + at,
                all.pull == nullptr ? nullptr : all.pull + at, range.size},
               coefficients);
  });
  return {};
}

const Registration kMerge("merge_cores", MergeCores, MergeCoresBackward);
const Registration kAdamW("adamw_", AdamW, nullptr);

}  // namespace
}  // namespace rankfold::cpu
