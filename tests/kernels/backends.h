#ifndef RANKFOLD_TESTS_KERNELS_BACKENDS_H_
#define RANKFOLD_TESTS_KERNELS_BACKENDS_H_

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/checked_kernels.h"

namespace rankfold {

// One way of running the fused kernels.
struct Backend {
  std::string name;
  // Makes `kernels` run this way, and returns what undoes that.
  std::function<std::function<void()>()> select;
  // A multiple of FP32's tolerance, for products that round their operands.
  double looseness = 1;
  // Whether a second run must give the same bits.
  bool repeats = true;
  // What the check at a job's start would allow for.
  double rounding = kTf32Rounding;
  // Call it after `select`.
  std::function<const Kernels&()> kernels = FusedKernels;
  // Widths that are no multiple of this would not reach the kernels.
  int64_t width_unit = 1;
};

inline void PrintTo(const Backend& backend, std::ostream* out) {
  *out << backend.name;
}

// TF32 rounds by 5e-4 and BF16 by 4e-3, and a gradient passes through about ten
// products.
inline constexpr double kTf32Looseness = 200;
inline constexpr double kBf16Looseness = 1600;

// Each test program links its own.
std::vector<Backend> Backends();

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_KERNELS_BACKENDS_H_
