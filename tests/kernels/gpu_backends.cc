#include <cstdlib>
#include <memory>

#include "kernels/graph/accelerator.h"
#include "tests/kernels/backends.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

Accelerator& TheGpu() {
  static Accelerator* const gpu = OpenAccelerator().release();
  return *gpu;
}

Backend OnGpu(const char* name, bool bf16) {
  return {
      name,
      [] {
        test_device = TheGpu().device();
        return [] { test_device = at::kCPU; };
      },
      bf16 ? kBf16Looseness : kTf32Looseness,
      /*repeats=*/false,
      bf16 ? kBf16Rounding : kTf32Rounding,
      [bf16]() -> const Kernels& {
        return TheGpu().FusedKernels({bf16, /*seeded_dropout=*/true,
                                      bf16 ? SavedAs::kBf16 : SavedAs::kFp32});
      },
      /*width_unit=*/8};
}

}  // namespace

// A real GPU. Without one, every test fails.
std::vector<Backend> Backends() {
  // For `./run gpu-check --cpu`, which shows that this program starts.
  if (std::getenv("RANKFOLD_TEST_ON_CPU") != nullptr) {
    return {{"cpu", [] { return [] {}; }}};
  }
  return {OnGpu("fp32", false), OnGpu("bf16", true)};
}

}  // namespace rankfold
