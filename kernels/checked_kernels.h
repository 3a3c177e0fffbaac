#ifndef RANKFOLD_KERNELS_CHECKED_KERNELS_H_
#define RANKFOLD_KERNELS_CHECKED_KERNELS_H_

#include <map>
#include <memory>
#include <string>

#include "kernels/kernels.h"

namespace rankfold {

// For each kernel that was called, its largest error in an output or a
// gradient, as a share of that tensor's norm. Infinite for a stray NaN.
using KernelErrors = std::map<std::string, double>;

// TF32 rounds by 5e-4, and a gradient passes through about ten products.
inline constexpr double kTf32KernelTolerance = 0.02;

// Kernels that give the reference's results. On the side, each call also runs
// `tested` against the reference in FP64, forwards and backwards, and records
// the difference in `errors`. This reads back from the device.
std::unique_ptr<Kernels> MakeCheckedKernels(const Kernels& tested,
                                            KernelErrors& errors);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_CHECKED_KERNELS_H_
