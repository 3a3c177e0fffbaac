#include "tests/kernels/backends.h"
#include "tests/kernels/host_kernels.h"

// LibTorch keeps its registries until the process ends.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer's hook.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0";
}

namespace rankfold {
namespace {

using host_cuda::Order;

// Two BF16 parts round by 8e-6.
constexpr double kTwoPartLooseness = 8;

Backend OnHost(const char* name, Order order, bool bf16, int multiprocessors) {
  const std::shared_ptr<Kernels> kernels = HostKernels(bf16, multiprocessors);
  return {name,
          [order] {
            host_cuda::CurrentSettings().order = order;
            return [] {};
          },
          bf16 ? kBf16Looseness : kTwoPartLooseness,
          /*repeats=*/false,
          bf16 ? kBf16Rounding : kTf32Rounding,
          [kernels]() -> const Kernels& { return *kernels; },
          /*width_unit=*/8};
}

}  // namespace

// The CUDA kernels' own source, on the host. A small card gives each block long
// loops, and a large one has many blocks add to each sum.
std::vector<Backend> Backends() {
  return {OnHost("fp32_forward", Order::kForward, false, 1),
          OnHost("fp32_shuffled", Order::kShuffled, false, 132),
          OnHost("bf16_backward", Order::kBackward, true, 1),
          OnHost("bf16_shuffled", Order::kShuffled, true, 132)};
}

}  // namespace rankfold
