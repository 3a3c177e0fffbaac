#include "server/launch/gpus.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace rankfold {
namespace {

// NVML's own header comes with the CUDA toolkit, which the server does not
// need. Its versioned functions never change.
class Nvml {
 public:
  using Device = void*;
  struct Memory {
    uint64_t total, free, used;
  };

  bool loaded() const { return library_ != nullptr; }

  // Returns NVML's status, in which 0 is success.
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    constexpr int kFunctionNotFound = 13;
    void* function = dlsym(library_, name);
    if (function == nullptr) return kFunctionNotFound;
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

 private:
  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW);
};

bool IsVisible(unsigned index, std::string_view uuid) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return true;
  for (std::string_view item : absl::StrSplit(list, ',')) {
    item = absl::StripAsciiWhitespace(item);
    unsigned number = 0;
    const bool numbered = absl::SimpleAtoi(item, &number);
    // As in CUDA, an invalid entry such as -1 ends the list.
    if (!numbered && !item.starts_with("GPU-")) break;
    if (numbered ? number == index : uuid.starts_with(item)) return true;
  }
  return false;
}

void Inspect(const Nvml& nvml, unsigned index, GpuSurvey& survey) {
  Nvml::Device device = nullptr;
  std::array<char, 96> uuid{};
  std::array<char, 96> name{};
  Nvml::Memory memory{};
  int major = 0;
  int minor = 0;
  if (nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &device) != 0 ||
      nvml.Call("nvmlDeviceGetUUID", device, uuid.data(), 96U) != 0 ||
      nvml.Call("nvmlDeviceGetName", device, name.data(), 96U) != 0 ||
      nvml.Call("nvmlDeviceGetMemoryInfo", device, &memory) != 0 ||
      nvml.Call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor) !=
          0) {
    survey.problems.push_back(absl::StrCat(
        "GPU ", index, " does not answer NVML; check it with nvidia-smi"));
    return;
  }
  if (!IsVisible(index, uuid.data())) return;
  // Cards without MIG refuse the call, and leave this at 0.
  unsigned partitioned = 0;
  unsigned pending = 0;
  nvml.Call("nvmlDeviceGetMigMode", device, &partitioned, &pending);
  const std::string card = absl::StrCat("GPU ", index, " (", name.data(), ")");
  if (major < 8) {
    survey.problems.push_back(absl::StrCat(card, " has compute capability ",
                                           major, ".", minor,
                                           ", and the kernels need 8.0"));
  } else if (partitioned != 0) {
    survey.problems.push_back(card + " is in MIG mode, which is not supported");
  } else {
    survey.usable.push_back(
        {uuid.data(), name.data(), static_cast<int64_t>(memory.total)});
  }
}

}  // namespace

GpuSurvey FindGpus() {
  const Nvml nvml;
  GpuSurvey survey;
  if (!nvml.loaded()) return survey;
  if (const int status = nvml.Call("nvmlInit_v2"); status != 0) {
    survey.problems.push_back(
        absl::StrCat("NVML cannot start (error ", status,
                     "); check the driver with nvidia-smi"));
    return survey;
  }
  int version = 0;
  unsigned count = 0;
  nvml.Call("nvmlSystemGetCudaDriverVersion_v2", &version);
  if (version < 13000) {
    survey.problems.push_back(
        absl::StrCat("the driver supports CUDA ", version / 1000, ".",
                     version % 1000 / 10, "; install 580 or later, for 13.0"));
  } else {
    nvml.Call("nvmlDeviceGetCount_v2", &count);
  }
  for (unsigned index = 0; index < count; ++index) Inspect(nvml, index, survey);
  nvml.Call("nvmlShutdown");
  return survey;
}

std::optional<int64_t> FreeGpuBytes(const std::string& uuid) {
  // It stays open, because starting it can take seconds.
  static const Nvml nvml;
  static const bool started = nvml.loaded() && nvml.Call("nvmlInit_v2") == 0;
  Nvml::Device device = nullptr;
  Nvml::Memory memory{};
  if (!started ||
      nvml.Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) != 0 ||
      nvml.Call("nvmlDeviceGetMemoryInfo", device, &memory) != 0) {
    return std::nullopt;
  }
  return static_cast<int64_t>(memory.free);
}

}  // namespace rankfold
