#ifndef RANKFOLD_CORE_PHASES_ASSESS_PHASE_H_
#define RANKFOLD_CORE_PHASES_ASSESS_PHASE_H_

#include <memory>

#include "core/phases/phase.h"
#include "core/phases/trainer.h"

namespace rankfold {

// Once the model's files are written: evaluates them if their weights are
// rounded, and adds the baseline and the warnings. `job` must outlive it.
std::unique_ptr<Phase> MakeAssessPhase(const TrainingJob& job);

// With the threshold that training has chosen, if the task has one.
Corpus WithThresholdOf(const v1::Result& result, Corpus corpus);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_ASSESS_PHASE_H_
