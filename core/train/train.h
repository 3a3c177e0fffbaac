#ifndef RANKFOLD_CORE_TRAIN_TRAIN_H_
#define RANKFOLD_CORE_TRAIN_TRAIN_H_

#include <filesystem>
#include <functional>

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Call once at the start of a process that will train.
void PrepareToTrain();

struct TrainingJob {
  v1::Plan plan;
  InputPaths inputs;
  std::filesystem::path vocabulary;
  // An existing directory, which gets the model's files.
  std::filesystem::path output;
};

// Runs a job from its first step to its exported model. `emit` is called on
// this thread and should not block. The result lacks its id, state and files.
// LibTorch's exceptions end here.
absl::StatusOr<v1::Result> Train(const TrainingJob& job,
                                 const std::function<void(v1::Event)>& emit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_TRAIN_H_
