#ifndef RANKFOLD_CORE_TRAIN_GPU_INPUTS_H_
#define RANKFOLD_CORE_TRAIN_GPU_INPUTS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/data/corpus.h"
#include "core/plan/shards.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// The arguments of StepRunner::Submit.
struct GpuInputs {
  // Each micro-batch's, in the order of FieldsOf.
  std::vector<at::Tensor> tensors;
  // Follows from the job's seed, the step and the rows.
  uint64_t seed = 0;
};

std::vector<std::string> FieldsOf(const Corpus& corpus);

// Pads a step's micro-batches to one of the few shapes that have a graph.
GpuInputs PadForGraph(Shard shard, const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_GPU_INPUTS_H_
