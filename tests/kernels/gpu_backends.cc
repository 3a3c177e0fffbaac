#include <cstdlib>
#include <memory>

#include "kernels/graph/cuda_accelerator.h"
#include "tests/kernels/backends.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using fused::cuda::Operands;

std::function<void()> SelectGpu(Operands operands) {
  const auto gpu =
      std::make_shared<std::unique_ptr<Accelerator>>(OpenCuda(operands));
  test_device = (*gpu)->device();
  return [gpu] {
    gpu->reset();
    test_device = at::kCPU;
  };
}

}  // namespace

// A real GPU. Without one, every test fails.
std::vector<Backend> Backends() {
  // For `./run gpu-check --cpu`, which shows that this program starts.
  if (std::getenv("RANKFOLD_TEST_ON_CPU") != nullptr) {
    return {{"cpu", [] { return [] {}; }}};
  }
  return {{"tf32", [] { return SelectGpu(Operands::kTf32); }, kTf32Looseness,
           /*repeats=*/false, kTf32Rounding},
          {"bf16", [] { return SelectGpu(Operands::kBf16); }, kBf16Looseness,
           /*repeats=*/false, kBf16Rounding}};
}

}  // namespace rankfold
