#ifndef RANKFOLD_CORE_TRAIN_KERNEL_CHOICE_H_
#define RANKFOLD_CORE_TRAIN_KERNEL_CHOICE_H_

#include <cstdint>
#include <limits>

#include "core/data/corpus.h"
#include "core/train/recipe.h"
#include "kernels/graph/accelerator.h"
#include "kernels/kernels.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// What an attempt has of a GPU.
struct GpuShare {
  // In FP32. Every replica must call it, and all get the same sum.
  double SumOverReplicas(double own) const;

  Accelerator& accelerator;
  // Null if there is only one.
  Replicas* replicas = nullptr;
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

LibraryOptions LibraryOptionsOf(const v1::JobSpec& spec);
GpuOptions GpuOptionsOf(const v1::JobSpec& spec);
const Kernels& KernelsOf(v1::GpuCheck::Path path, const v1::JobSpec& spec,
                         Accelerator& accelerator);

// Times throwaway copies of the recipe's student on each path, at the job's
// largest batch. Gives `check` the timings, and the fastest path that fits. All
// replicas choose the same.
void ChoosePath(const Recipe& recipe, const Corpus& corpus, const GpuShare& gpu,
                v1::GpuCheck& check);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_KERNEL_CHOICE_H_
