#ifndef RANKFOLD_KERNELS_LIBRARY_BATCHED_MERGE_H_
#define RANKFOLD_KERNELS_LIBRARY_BATCHED_MERGE_H_

#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace rankfold {

// Kernels::MergeCoresCached. Runs with the same modes are padded with zeros to
// the same ranks, so their products are a few batched ones however many layers
// there are, and however unevenly those have been pruned.
std::vector<at::Tensor> MergeInBatches(std::span<const CoreRun> runs,
                                       const at::Tensor& gates,
                                       at::Tensor& cache);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_LIBRARY_BATCHED_MERGE_H_
