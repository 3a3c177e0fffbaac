#include "core/train/self_check.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/plan/planned_model.h"
#include "core/tasks/registry.h"
#include "core/train/learner.h"
#include "kernels/checked_kernels.h"
#include "kernels/graph/step_runner.h"

namespace rankfold {
namespace {

// Several tiles of every kernel. The reference's FP64 attention takes gigabytes
// on rows of thousands.
constexpr int32_t kMostCheckedTokens = 200;

// Keeps the end of a long row, which its targets follow.
Example Shortened(Example row) {
  const int32_t cut = std::max(row.length - kMostCheckedTokens, 0);
  row.begin += cut;
  row.length -= cut;
  row.first_length = std::max(row.first_length - cut, 0);
  return row;
}

// The longest row and an ordinary one. Each step has its own dropout, and all
// have the same padded shape.
Batch TwoRows(const v1::Plan& plan, const Corpus& corpus, int64_t step) {
  std::vector<Example> rows = {
      *std::ranges::max_element(corpus.train, {}, &Example::length),
      corpus.train[step % std::ssize(corpus.train)]};
  if (GraphOf(plan).transformer() != nullptr) {
    std::ranges::transform(rows, rows.begin(), Shortened);
  }
  PackedBatch batch = Pack(corpus, rows, plan.spec().training().seed(), step);
  batch.PadTo(3, 2 * rows[0].length + 1);
  return Batch::From(batch);
}

}  // namespace

v1::GpuCheck CheckGpu(const Recipe& recipe, const Corpus& corpus,
                      Accelerator& accelerator) {
  const v1::Plan& plan = recipe.plan;
  const v1::ResourceSpec& resources = plan.spec().resources();
  v1::GpuCheck check;
  if (resources.custom_kernels()) {
    KernelErrors errors;
    const auto kernels = MakeCheckedKernels(FusedKernels(), errors);
    Learner(recipe, *kernels, accelerator.device())
        .Step(TwoRows(plan, corpus, 0).To(accelerator.device()));
    for (const auto& [name, error] : errors) {
      if (error <= kTf32KernelTolerance) continue;
      check.add_kernel_mismatches(
          absl::StrFormat("the kernel %s differs from its reference by %.3g%%",
                          name, 100 * error));
    }
    check.set_custom_kernels(check.kernel_mismatches().empty());
  }
  if (resources.cuda_graphs()) {
    Learner learner(recipe, KernelsFor(check.custom_kernels()),
                    accelerator.device());
    const Batch first = TwoRows(plan, corpus, 0);
    // A frozen rate or step count shows only in the second replay.
    check.set_graph_mismatch(CompareReplayWithEager(
        accelerator, learner.AsTrainable(first.Names()),
        {first.Tensors(), TwoRows(plan, corpus, 1).Tensors()}));
    check.set_cuda_graphs(check.graph_mismatch().empty());
  }
  return check;
}

}  // namespace rankfold
