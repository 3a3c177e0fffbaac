#ifndef RANKFOLD_KERNELS_GATE_ARGUMENTS_H_
#define RANKFOLD_KERNELS_GATE_ARGUMENTS_H_

#include <cstdint>

// CoMERA's rank control, for a kernel. core/methods/comera defines what each
// part means, and its ATen operators are the reference.

namespace rankfold::fused {

struct GateMatrix {
  // Both (bonds, width).
  float* gates;
  bool* live;
  int bonds, width;
  // One of each for a bond.
  const int64_t *modes_before, *modes_after, *previous, *next, *layer, *least;
  int min_rank;
  float threshold;
};

// The weights of the loss and of the size.
struct Branch {
  double loss, size;
};

struct GatePenalties {
  const float *loss, *target_loss;
  const bool* is_early;
  const double* target_size;
  // The loss's moving average, which the kernel updates.
  float *loss_sum, *loss_weight;
  double loss_memory, size_penalty, initial_size, initial_squares;
  Branch on_loss, on_size;
  // The results: two scalars, and a number for each gate.
  float *weight, *l2, *pull;
};

}  // namespace rankfold::fused

#endif  // RANKFOLD_KERNELS_GATE_ARGUMENTS_H_
