#include "kernels/operators/devices.h"

#include <map>
#include <utility>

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

const Passes* SetPasses(c10::DeviceType device, const Passes* passes) {
  return std::exchange(Table()[device], passes);
}

}  // namespace rankfold::fused
