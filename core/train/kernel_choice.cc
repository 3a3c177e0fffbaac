#include "core/train/kernel_choice.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/environment.h"
#include "core/methods/registry.h"
#include "core/train/engine.h"
#include "core/train/gpu_inputs.h"
#include "core/train/learner.h"
#include "kernels/graph/profile.h"
#include "kernels/graph/step_runner.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

// The first also captures. The shortest counts, as the least disturbed.
constexpr int kTimedSteps = 5;
// A graph's pool holds more than a step's peak, and evaluation adds to it.
constexpr double kMemoryMargin = 1.25;

// Adds a line of JSON with a step's kernels to `file`, for ./run gpu-check.
void WriteProfile(const std::string& file, v1::GpuCheck::Path path,
                  const std::map<std::string, KernelTime>& kernels) {
  nlohmann::json line = {{"path", v1::GpuCheck::Path_Name(path)},
                         {"kernels", nlohmann::json::array()}};
  for (const auto& [name, time] : kernels) {
    line["kernels"].push_back({{"name", name},
                               {"launches", time.launches},
                               {"seconds", time.seconds}});
  }
  std::ofstream(file, std::ios::app) << line << '\n';
}

v1::GpuCheck::Timing TimePath(v1::GpuCheck::Path path, const Recipe& recipe,
                              const Corpus& corpus, const GpuInputs& inputs,
                              const GpuShare& gpu) {
  Accelerator& accelerator = gpu.accelerator;
  const v1::JobSpec& spec = recipe.plan.spec();
  v1::GpuCheck::Timing timing;
  timing.set_path(path);
  const auto fits = [&] {
    timing.set_peak_bytes(accelerator.MeasureMemory().peak_bytes);
    return kMemoryMargin * static_cast<double>(timing.peak_bytes()) <=
           static_cast<double>(gpu.memory_bytes);
  };
  std::optional<Learner> learner;
  // Eagerly first: running out of memory in a capture cannot be undone.
  try {
    learner.emplace(recipe, KernelsOf(path, spec, accelerator),
                    accelerator.device());
    StepRunner eager(accelerator, learner->AsTrainable(FieldsOf(corpus)),
                     /*graphs=*/false);
    eager.Submit(inputs.tensors);
    eager.Collect(/*wait=*/true);
  } catch (const c10::OutOfMemoryError&) {
    return timing;
  }
  if (!fits()) return timing;
  StepRunner runner(accelerator, learner->AsTrainable(FieldsOf(corpus)),
                    spec.resources().cuda_graphs());
  double shortest = std::numeric_limits<double>::infinity();
  for (int step = 0; step < kTimedSteps; ++step) {
    shortest = std::min(
        shortest, accelerator.Time([&] { runner.Submit(inputs.tensors); }));
  }
  if (const std::string file = Variable("RANKFOLD_GPU_PROFILE");
      !file.empty()) {
    WriteProfile(file, path, ProfileKernels(accelerator, [&] {
                   runner.Submit(inputs.tensors);
                 }));
  }
  runner.DropGraphs();
  if (fits()) timing.set_step_seconds(shortest);
  return timing;
}

}  // namespace

double GpuShare::SumOverReplicas(double own) const {
  if (replicas == nullptr) return own;
  const at::Tensor total =
      at::tensor(static_cast<float>(own)).to(accelerator.device());
  replicas->Sum(total);
  return total.item<double>();
}

LibraryOptions LibraryOptionsOf(const v1::JobSpec& spec) {
  return {// BF16 would round away the difference between two nearby losses.
          .bf16_products = spec.precision() != v1::PRECISION_FP32 &&
                           !RulesOf(spec).traits().forward_only,
          .seeded_dropout = spec.training().recompute()};
}

GpuOptions GpuOptionsOf(const v1::JobSpec& spec) {
  const LibraryOptions library = LibraryOptionsOf(spec);
  return {library.bf16_products, library.seeded_dropout, SavedFormatOf(spec)};
}

const Kernels& KernelsOf(v1::GpuCheck::Path path, const v1::JobSpec& spec,
                         Accelerator& accelerator) {
  const Kernels& fused = accelerator.FusedKernels(GpuOptionsOf(spec));
  if (path == v1::GpuCheck::PATH_FUSED) return fused;
  LibraryOptions options = LibraryOptionsOf(spec);
  if (path == v1::GpuCheck::PATH_FUSED_OPTIMIZER) options.optimizer = &fused;
  return LibraryKernels(options);
}

void ChoosePath(const Recipe& recipe, const Corpus& corpus, const GpuShare& gpu,
                v1::GpuCheck& check) {
  const v1::Plan& plan = recipe.plan;
  // If none fits with its margin: the one for which the job was admitted.
  check.set_path(v1::GpuCheck::PATH_FUSED);
  // Only that one has the formats.
  if (plan.spec().training().activations() !=
      v1::TrainingSpec::ACTIVATIONS_UNSPECIFIED) {
    return;
  }
  Shard shard = PackShard(
      corpus, BatchSchedule(corpus, plan.spec().training()).RowsOf(0),
      plan.spec(), 0, gpu.replicas == nullptr ? 0 : gpu.replicas->index());
  shard.most_tokens = std::max(shard.most_tokens, plan.data().batch_tokens());
  const GpuInputs inputs = PadForGraph(std::move(shard), plan);
  double least = std::numeric_limits<double>::infinity();
  const auto clear = [&] {
    gpu.accelerator.ReleaseMemory();
    gpu.accelerator.ResetPeak();
  };
  clear();
  for (const v1::GpuCheck::Path path :
       {v1::GpuCheck::PATH_LIBRARY, v1::GpuCheck::PATH_FUSED_OPTIMIZER,
        v1::GpuCheck::PATH_FUSED}) {
    const v1::GpuCheck::Timing& timing = *check.add_timings() =
        TimePath(path, recipe, corpus, inputs, gpu);
    const double seconds = gpu.SumOverReplicas(
        timing.has_step_seconds() ? timing.step_seconds()
                                  : std::numeric_limits<double>::infinity());
    clear();
    if (seconds >= least) continue;
    least = seconds;
    check.set_path(path);
  }
}

}  // namespace rankfold
