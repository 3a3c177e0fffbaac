#include "kernels/graph/profile.h"

#include <torch/csrc/autograd/profiler_kineto.h>

#include <set>

namespace rankfold {

std::map<std::string, KernelTime> ProfileKernels(
    Accelerator& accelerator, const std::function<void()>& work) {
  namespace profiler = torch::autograd::profiler;
  using torch::profiler::impl::ActivityType;
  const torch::profiler::impl::ProfilerConfig config(
      torch::profiler::impl::ProfilerState::KINETO);
  std::set<ActivityType> activities = {ActivityType::CPU};
  if (accelerator.device().is_cuda()) activities.insert(ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  // For its wait until the work has run.
  accelerator.Time(work);
  const auto result = profiler::disableProfiler();
  std::map<std::string, KernelTime> kernels;
  for (const profiler::KinetoEvent& event : result->events()) {
    if (event.deviceType() != accelerator.device().type()) continue;
    KernelTime& kernel = kernels[event.name()];
    ++kernel.launches;
    kernel.seconds += 1e-9 * static_cast<double>(event.durationNs());
  }
  return kernels;
}

}  // namespace rankfold
