#include "kernels/operators/devices.h"

#include <map>
#include <utility>

#include "kernels/cpu/cpu_passes.h"

namespace rankfold::fused {
namespace {

std::map<c10::DeviceType, const Passes*>& Table() {
  static std::map<c10::DeviceType, const Passes*> table;
  return table;
}

}  // namespace

const Passes& PassesFor(const at::Tensor& tensor) {
  const auto found = Table().find(tensor.device().type());
  TORCH_CHECK(found != Table().end() && found->second != nullptr,
              "there are no fused kernels for ", tensor.device());
  return *found->second;
}

bool HasCpuPasses(const at::Tensor& tensor) {
  return dynamic_cast<const cpu::CpuPasses*>(&PassesFor(tensor)) != nullptr;
}

const Passes* SetPasses(c10::DeviceType device, const Passes* passes) {
  return std::exchange(Table()[device], passes);
}

}  // namespace rankfold::fused
