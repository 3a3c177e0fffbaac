// Apart from devices.cc, so that the operators also link without Highway.

#include "kernels/cpu/cpu_passes.h"
#include "kernels/operators/devices.h"

namespace rankfold::fused {
namespace {

const cpu::CpuPasses kCpuPasses;
const Passes* const kPrevious = SetPasses(c10::kCPU, &kCpuPasses);

}  // namespace
}  // namespace rankfold::fused
