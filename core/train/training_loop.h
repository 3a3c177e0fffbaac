#ifndef RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_
#define RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/train/engine.h"
#include "core/train/host.h"
#include "core/train/job_state.h"

namespace rankfold {

// The part of a result that does not depend on what the job did.
v1::Result DescribeModel(const v1::Plan& plan, const LayerRanks& ranks);
inline v1::Result DescribeModel(Network& network) {
  return DescribeModel(network.plan(), network.method().Ranks());
}

struct Trained {
  // It lacks the job's id, state and files.
  v1::Result result;
  NamedTensors model;
};

// Takes the learner's remaining steps, with their reports, evaluations and
// checkpoints. The learner is at the step of `state`, whose phase and outputs
// go into each checkpoint. Returns Cancelled after the checkpoint that `host`
// asked for.
absl::StatusOr<Trained> RunTrainingLoop(const Corpus& corpus, Engine& engine,
                                        JobState& state, Host& host);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_
