#ifndef RANKFOLD_TESTS_KERNELS_HOST_KERNELS_H_
#define RANKFOLD_TESTS_KERNELS_HOST_KERNELS_H_

#include <memory>

#include "kernels/gpu/gpu_kernels.h"
#include "tests/host_cuda/host_cuda.h"

namespace rankfold {

// The GPU's kernels on the stand-in, with the reference's dropout.
inline std::unique_ptr<Kernels> HostKernels(bool bf16,
                                            int multiprocessors = 2) {
  return MakeGpuKernels(
      {nullptr, multiprocessors},
      {bf16, /*seeded_dropout=*/true, bf16 ? SavedAs::kBf16 : SavedAs::kFp32});
}

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_KERNELS_HOST_KERNELS_H_
