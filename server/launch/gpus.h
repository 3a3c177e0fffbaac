#ifndef RANKFOLD_SERVER_LAUNCH_GPUS_H_
#define RANKFOLD_SERVER_LAUNCH_GPUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

struct Gpu {
  // Such as "GPU-8f6a...". Indices differ inside containers, and this does not.
  std::string uuid;
  std::string name;
  int64_t memory_bytes = 0;
};

struct GpuSurvey {
  std::vector<Gpu> usable;
  // Why cards, or all of them, cannot be used.
  std::vector<std::string> problems;
};

// Asks the driver's NVML library, which is loaded only now. With no driver, the
// survey is empty. CUDA_VISIBLE_DEVICES narrows it.
GpuSurvey FindGpus();

// What no process holds of a GPU's memory now. Nothing if NVML does not answer.
std::optional<int64_t> FreeGpuBytes(const std::string& uuid);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_LAUNCH_GPUS_H_
