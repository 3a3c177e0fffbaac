#ifndef RANKFOLD_KERNELS_GRAPH_REPLAY_CHECK_H_
#define RANKFOLD_KERNELS_GRAPH_REPLAY_CHECK_H_

#include <string>
#include <vector>

#include "kernels/graph/step_runner.h"

namespace rankfold {

// Takes the same steps eagerly and by replay, and returns how the outcomes
// differ, or "". They may differ by a few times `rounding`, which is that of
// the products' operands, and by what runs of both kinds differ among
// themselves. Leaves the trainable's state as it was.
std::string CompareReplayWithEager(
    Accelerator& accelerator, const Trainable& trainable,
    const std::vector<StepRunner::Tensors>& batches, double rounding);

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_REPLAY_CHECK_H_
