#ifndef RANKFOLD_KERNELS_CPU_PROJECTION_H_
#define RANKFOLD_KERNELS_CPU_PROJECTION_H_

#include "kernels/cpu/matrix.h"

namespace rankfold::cpu {

// thin = x * a
void Project(ConstMatrix x, ConstMatrix a, Matrix thin);

// Adds to `x_gradient`, which holds the residual's gradient already.
void ProjectBackward(ConstMatrix x, ConstMatrix a, ConstMatrix thin_gradient,
                     Matrix x_gradient, Matrix a_gradient);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_PROJECTION_H_
