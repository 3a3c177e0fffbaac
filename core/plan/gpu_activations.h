#ifndef RANKFOLD_CORE_PLAN_GPU_ACTIVATIONS_H_
#define RANKFOLD_CORE_PLAN_GPU_ACTIVATIONS_H_

#include <cstdint>
#include <span>

#include "core/schema/fusion.h"
#include "core/schema/model_graph.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// The most that a transformer's pass over `rows` holds on a GPU, up to its
// output layer, in FP32 entries. `ranks` has one for each block. A pass that
// does not train is on the library path, in FP32.
int64_t GpuActivationEntries(const v1::Plan& plan, const ModelGraph& graph,
                             std::span<const BlockRanks> ranks, int64_t rows,
                             bool trains);

// The same for the loss, over an output layer with these sides.
int64_t GpuLossEntries(const v1::Plan& plan, int64_t targets, int64_t inputs,
                       int64_t outputs);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_GPU_ACTIVATIONS_H_
