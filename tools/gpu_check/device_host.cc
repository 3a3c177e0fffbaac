#include <vector>

#include "kernels/operators/devices.h"
#include "tests/simulated_gpu/simulated_gpu.h"
#include "tools/gpu_check/device.h"

namespace rankfold::gpu_check {
namespace {

class HostGpu : public SimulatedGpu {
 public:
  explicit HostGpu(fused::cuda::Operands operands)
      : passes_({[] { return nullptr; }, Allocate, operands}) {
    fused::SetPasses(c10::kCPU, &passes_);
  }

 private:
  static std::shared_ptr<float> Allocate(int64_t count) {
    const auto memory = std::make_shared<std::vector<float>>(count);
    return {memory, memory->data()};
  }

  fused::cuda::CudaPasses passes_;
};

}  // namespace

std::unique_ptr<Accelerator> Open(fused::cuda::Operands operands) {
  return std::make_unique<HostGpu>(operands);
}

}  // namespace rankfold::gpu_check
