#ifndef RANKFOLD_KERNELS_CPU_MERGE_H_
#define RANKFOLD_KERNELS_CPU_MERGE_H_

#include <cstdint>
#include <span>

namespace rankfold::cpu {

struct Core {
  const float* values;
  int64_t left_rank, modes, right_rank;
  // Scales the last axis. May be null.
  const float* gate;
  // For MergeBackward, which adds to `gate_gradient`.
  float* gradient;
  float* gate_gradient;
};

// The product of neighbouring cores, on the calling thread.
void Merge(std::span<const Core> run, float* product);
void MergeBackward(std::span<const Core> run, const float* product_gradient);

}  // namespace rankfold::cpu

#endif  // RANKFOLD_KERNELS_CPU_MERGE_H_
