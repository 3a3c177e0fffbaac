#include <ATen/Parallel.h>

#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
#include "kernels/step_formats.h"
#include "tests/kernels/backends.h"

namespace rankfold {

// Every instruction set that this machine has, alone and on several threads.
std::vector<Backend> Backends() {
  std::vector<Backend> backends;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    for (const int threads : {1, 3}) {
      backends.push_back(
          {absl::StrCat(hwy::TargetName(target), "_", threads, "threads"), [=] {
             hwy::SetSupportedTargetsForTest(target);
             at::set_num_threads(threads);
             return [] { hwy::SetSupportedTargetsForTest(0); };
           }});
    }
  }
  // Without BF16 instructions, only LibTorch's products are rounded.
  const auto bf16 = [] {
    at::set_num_threads(3);
    auto formats = std::make_shared<std::optional<StepFormats>>();
    formats->emplace(
        StepFormats::Choice{.bf16_products = true, .bf16_tiles = true});
    return [formats] { formats->reset(); };
  };
  backends.push_back(
      {"bf16", bf16, kBf16Looseness, /*repeats=*/true, kBf16Rounding});
  return backends;
}

}  // namespace rankfold
