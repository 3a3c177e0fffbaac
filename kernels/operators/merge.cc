

#include <vector>

#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// `tensors` is the gates, then the cores. `integers` has, for each run, its
// length and then its cores' gate rows. `gradients` is empty, or like
// `tensors`.
std::vector<MergeRun> ReadRuns(at::TensorList tensors, at::IntArrayRef integers,
                               const Tensors& gradients) {
  const Matrix gates = View(tensors.at(0));
  std::vector<MergeRun> runs;
  size_t index = 1;
  for (size_t at = 0; at < integers.size(); at += integers[at] + 1) {
    TORCH_CHECK(integers[at] > 0, "a run needs a core");
    std::vector<Core>& run = runs.emplace_back().cores;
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
  std::vector<MergeRun> runs = ReadRuns(tensors, integers, {});
  Tensors products;
  for (auto& [cores, product] : runs) {
    int64_t modes = 1;
    for (const Core& core : cores) modes *= core.modes;
    products.push_back(tensors[0].new_empty(
        {cores.front().left_rank, modes, cores.back().right_rank}));
    product = View(products.back()).data;
  }
  PassesFor(tensors[0]).Forward(runs);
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
  std::vector<MergeRun> runs = ReadRuns(tensors, integers, gradients);
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].product = View(tensors[inputs + i]).data;
  }
  PassesFor(tensors[0]).Backward(runs);
  return gradients;
}

const Registration kMerge("merge_cores", MergeCores, MergeCoresBackward);

}  // namespace
}  // namespace rankfold::fused
