#ifndef RANKFOLD_CORE_PHASES_JOB_PHASES_H_
#define RANKFOLD_CORE_PHASES_JOB_PHASES_H_

#include <memory>
#include <vector>

#include "core/phases/phase.h"
#include "core/phases/trainer.h"

namespace rankfold {

// What a job consists of. The list follows from the plan alone, so that a
// checkpoint can name a phase by its number. `job` must outlive it.
std::vector<std::unique_ptr<Phase>> PhasesOf(const TrainingJob& job);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_JOB_PHASES_H_
