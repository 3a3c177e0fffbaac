#ifndef RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_
#define RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/train/engine.h"

namespace rankfold {

// The part of a result that does not depend on what the job did.
v1::Result DescribeModel(const v1::Plan& plan, const Method& method);

// Takes all of a plan's steps, with their reports and evaluations. The result
// lacks the job's id, state, files and peak memory.
absl::StatusOr<v1::Result> RunTrainingLoop(const v1::Plan& plan,
                                           const Corpus& corpus, Engine& engine,
                                           const EventSink& emit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_TRAINING_LOOP_H_
