#include <ATen/Parallel.h>

#include "absl/strings/str_cat.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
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
  return backends;
}

}  // namespace rankfold
