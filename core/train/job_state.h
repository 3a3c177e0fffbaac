#ifndef RANKFOLD_CORE_TRAIN_JOB_STATE_H_
#define RANKFOLD_CORE_TRAIN_JOB_STATE_H_

#include <map>
#include <memory>
#include <string>

#include "core/layers/parameters.h"
#include "core/methods/host_state.h"
#include "rankfold/internal/checkpoint.pb.h"

namespace rankfold {

// All that training needs to go on from between two steps, bit for bit.
struct LearnerState {
  NamedTensors tensors;
  HostState::Numbers numbers;
};

// Where a job stands. A checkpoint is this, in a file.
struct JobState {
  internal::CheckpointHeader header;
  // What the finished phases have left for later ones, such as a model. A name
  // has no slash.
  std::map<std::string, NamedTensors> outputs;
  // Of a training phase that was interrupted, if `header` has a step.
  LearnerState learner;
  // Whatever the learner's tensors point into.
  std::shared_ptr<const void> storage;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_JOB_STATE_H_
