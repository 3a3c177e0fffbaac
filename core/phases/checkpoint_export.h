#ifndef RANKFOLD_CORE_PHASES_CHECKPOINT_EXPORT_H_
#define RANKFOLD_CORE_PHASES_CHECKPOINT_EXPORT_H_

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/phases/trainer.h"
#include "core/train/job_state.h"

namespace rankfold {

// Writes the model as it stood in a checkpoint of the job's own training, and
// not its teacher's. It is not evaluated.
absl::StatusOr<v1::Result> ExportCheckpoint(const TrainingJob& job,
                                            const Corpus& corpus,
                                            JobState state);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_CHECKPOINT_EXPORT_H_
