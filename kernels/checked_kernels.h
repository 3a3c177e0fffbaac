#ifndef RANKFOLD_KERNELS_CHECKED_KERNELS_H_
#define RANKFOLD_KERNELS_CHECKED_KERNELS_H_

#include <map>
#include <memory>
#include <string>

#include "kernels/kernels.h"

namespace rankfold {

// The largest relative error of rounding a product's operand.
inline constexpr double kTf32Rounding = 0x1p-11;
inline constexpr double kBf16Rounding = 0x1p-8;

// Of an output or a gradient, as shares of that tensor's norm.
struct KernelError {
  // Infinite for a stray NaN.
  double error = 0;
  // The most that rounding can explain.
  double limit = 1;
};
// For each kernel that was called, the error that is largest beside its limit.
using KernelErrors = std::map<std::string, KernelError>;

// Kernels that give the reference's results. On the side, each call also runs
// `tested` against the reference in FP64, forwards and backwards, and records
// the difference in `errors`. A sharp softmax or a sum that cancels magnifies
// rounding, so a limit includes how far the reference itself moves when its
// inputs move by `rounding`. This reads back from the device.
std::unique_ptr<Kernels> MakeCheckedKernels(const Kernels& tested,
                                            double rounding,
                                            KernelErrors& errors);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_CHECKED_KERNELS_H_
