#ifndef RANKFOLD_CORE_METHODS_COMMON_DECOMPOSE_H_
#define RANKFOLD_CORE_METHODS_COMMON_DECOMPOSE_H_

#include <ATen/core/Tensor.h>
#include <c10/util/Exception.h>

namespace rankfold {

// Calls a LAPACK routine on a multiple of a matrix that comes from a gradient.
// One that is not finite must end the job by its loss, with a clear error, and
// not here. In FP32, LAPACK can fail on entries of very different sizes.
template <typename Routine>
auto DecomposeGradient(const at::Tensor& matrix, const Routine& routine) {
  const at::Tensor tame = matrix.nan_to_num(0, 0, 0);
  tame.div_(tame.abs().max().clamp_min(1e-30));
  try {
    return routine(tame);
  } catch (const c10::LinAlgError&) {
    return routine(tame.to(at::kDouble));
  }
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_DECOMPOSE_H_
