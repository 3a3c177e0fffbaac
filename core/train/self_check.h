#ifndef RANKFOLD_CORE_TRAIN_SELF_CHECK_H_
#define RANKFOLD_CORE_TRAIN_SELF_CHECK_H_

#include "core/data/corpus.h"
#include "core/train/kernel_choice.h"
#include "core/train/recipe.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Trains throwaway copies of the recipe's student on two rows, to compare each
// custom kernel with its reference, and replayed steps with eager ones. In
// between it chooses the path. All replicas reach the same outcome.
v1::GpuCheck CheckGpu(const Recipe& recipe, const Corpus& corpus,
                      const GpuShare& gpu);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_SELF_CHECK_H_
