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
#include "kernels/graph/replay_check.h"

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

// Whether it holds on every replica.
bool Everywhere(bool here, const GpuShare& gpu) {
  return gpu.SumOverReplicas(here ? 0 : 1) == 0;
}

void CheckKernels(const Recipe& recipe, const Corpus& corpus,
                  const GpuShare& gpu, v1::GpuCheck& check) {
  const at::Device device = gpu.accelerator.device();
  KernelErrors errors;
  // The reference has its own masks, and saves nothing narrower than it passes.
  const GpuOptions job = GpuOptionsOf(recipe.plan.spec());
  const bool bf16 = job.bf16_products && job.saved != SavedAs::kFp32;
  const auto kernels = MakeCheckedKernels(
      gpu.accelerator.FusedKernels({bf16, /*seeded_dropout=*/true,
                                    bf16 ? SavedAs::kBf16 : SavedAs::kFp32}),
      bf16 ? kBf16Rounding : kTf32Rounding, errors);
  Learner(recipe, *kernels, device)
      .Step(TwoRows(recipe.plan, corpus, 0).To(device));
  for (const auto& [name, found] : errors) {
    if (found.error <= found.limit) continue;
    check.add_kernel_mismatches(
        absl::StrFormat("the kernel %s differs from its reference by %.3g%%, "
                        "where rounding explains %.3g%%",
                        name, 100 * found.error, 100 * found.limit));
  }
  const bool here = check.kernel_mismatches().empty();
  if (!Everywhere(here, gpu) && here) {
    check.add_kernel_mismatches("a kernel failed its check on another replica");
  }
}

void CheckGraphs(const Recipe& recipe, const Corpus& corpus,
                 const GpuShare& gpu, v1::GpuCheck& check) {
  const v1::Plan& plan = recipe.plan;
  Learner learner(recipe, KernelsOf(check.path(), plan.spec(), gpu.accelerator),
                  gpu.accelerator.device());
  const Batch first = TwoRows(plan, corpus, 0);
  // A frozen rate or step count shows only in the second replay.
  check.set_graph_mismatch(CompareReplayWithEager(
      gpu.accelerator, learner.AsTrainable(first.Names()),
      {first.Tensors(), TwoRows(plan, corpus, 1).Tensors()},
      plan.spec().precision() == v1::PRECISION_FP32 ? kTf32Rounding
                                                    : kBf16Rounding));
  const bool here = check.graph_mismatch().empty();
  if (!Everywhere(here, gpu) && here) {
    check.set_graph_mismatch("a graph failed its check on another replica");
  }
}

}  // namespace

v1::GpuCheck CheckGpu(const Recipe& recipe, const Corpus& corpus,
                      const GpuShare& gpu) {
  const v1::ResourceSpec& resources = recipe.plan.spec().resources();
  v1::GpuCheck check;
  check.set_path(v1::GpuCheck::PATH_LIBRARY);
  if (resources.custom_kernels()) {
    CheckKernels(recipe, corpus, gpu, check);
    if (check.kernel_mismatches().empty()) {
      ChoosePath(recipe, corpus, gpu, check);
    }
  }
  check.set_custom_kernels(check.path() == v1::GpuCheck::PATH_FUSED);
  if (resources.cuda_graphs()) {
    CheckGraphs(recipe, corpus, gpu, check);
    check.set_cuda_graphs(check.graph_mismatch().empty());
  }
  return check;
}

}  // namespace rankfold
