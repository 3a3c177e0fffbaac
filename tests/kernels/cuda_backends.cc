#include <algorithm>
#include <limits>
#include <memory>

#include "kernels/cuda/cuda_passes.h"
#include "kernels/operators/devices.h"
#include "tests/host_cuda/host_cuda.h"
#include "tests/kernels/backends.h"

// LibTorch keeps its registries until the process ends.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer's hook.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0";
}

namespace rankfold {
namespace {

using fused::cuda::Operands;
using host_cuda::Order;

// Full of NaN, so that a read before a write shows.
std::shared_ptr<float> Allocate(int64_t count) {
  const auto memory = std::make_shared<std::vector<float>>(
      count, std::numeric_limits<float>::quiet_NaN());
  return {memory, memory->data()};
}

Backend OnHost(const char* name, host_cuda::Settings settings,
               Operands operands, double looseness) {
  const auto passes = std::make_shared<fused::cuda::CudaPasses>(
      fused::cuda::Runtime{[] { return nullptr; }, Allocate, operands});
  const auto select = [=] {
    host_cuda::CurrentSettings() = settings;
    const fused::Passes* previous = fused::SetPasses(c10::kCPU, passes.get());
    return [=] { fused::SetPasses(c10::kCPU, previous); };
  };
  return {name, select, looseness, /*repeats=*/false,
          operands == Operands::kBf16 ? kBf16Rounding : kTf32Rounding};
}

}  // namespace

// The CUDA kernels' own source, on the host. The first three check the indexing
// and the barriers at FP32's tolerance.
std::vector<Backend> Backends() {
  return {
      OnHost("forward", {Order::kForward, false}, Operands::kTf32, 1),
      OnHost("backward", {Order::kBackward, false}, Operands::kTf32, 1),
      OnHost("shuffled", {Order::kShuffled, false}, Operands::kTf32, 1),
      OnHost("tf32", {Order::kForward, true}, Operands::kTf32, kTf32Looseness),
      OnHost("bf16", {Order::kBackward, true}, Operands::kBf16,
             kBf16Looseness)};
}

}  // namespace rankfold
