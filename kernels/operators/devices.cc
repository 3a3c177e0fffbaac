#include "kernels/operators/devices.h"

#include <map>
#include <utility>

#include "kernels/cpu/cpu_passes.h"

namespace rankfold::fused {
namespace {

std::map<c10::DeviceType, const Passes*>& Table() {
  static const cpu::CpuPasses cpu_passes;
  static std::map<c10::DeviceType, const Passes*> table = {
      {c10::kCPU, &cpu_passes}};
  return table;
}

}  // namespace

const Passes& PassesFor(const at::Tensor& tensor) {
  const auto found = Table().find(tensor.device().type());
  TORCH_CHECK(found != Table().end() && found->second != nullptr,
              "there are no fused kernels for ", tensor.device());
  return *found->second;
}

const Passes* SetPasses(c10::DeviceType device, const Passes* passes) {
  return std::exchange(Table()[device], passes);
}

}  // namespace rankfold::fused
