#include "kernels/operators/devices.h"

#include "kernels/cpu/cpu_passes.h"

namespace rankfold::fused {
namespace {

const cpu::CpuPasses kCpuPasses;
const Passes* current_passes = &kCpuPasses;

}  // namespace

const Passes& PassesFor(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu(), "these kernels cannot run on ", tensor.device());
  return *current_passes;
}

void SetPasses(const Passes& passes) { current_passes = &passes; }

}  // namespace rankfold::fused
