// The logits exist only a chunk at a time. The gradients are made in the same
// pass, because forming the logits again would cost a third more.

#include <ATen/TensorOperators.h>

#include "kernels/kernels.h"
#include "kernels/operators/cpu_cross_entropy.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

// `wanted` has the fields of WantedGradients.
Tensors CrossEntropy(at::TensorList t, at::IntArrayRef wanted,
                     at::ArrayRef<double>) {
  return CpuCrossEntropy(
      {t.at(0), t.at(1), t.at(2)}, t.at(3),
      {wanted.at(0) != 0, wanted.at(1) != 0, wanted.at(2) != 0});
}

Tensors CrossEntropyBackward(at::TensorList t, at::IntArrayRef,
                             at::ArrayRef<double>) {
  return {t.at(0) * t.at(3), t[1] * t[3], t[2] * t[3]};
}

const Registration kCrossEntropy("cross_entropy", CrossEntropy,
                                 CrossEntropyBackward);

}  // namespace
}  // namespace rankfold::fused
