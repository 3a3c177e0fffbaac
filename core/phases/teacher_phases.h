#ifndef RANKFOLD_CORE_PHASES_TEACHER_PHASES_H_
#define RANKFOLD_CORE_PHASES_TEACHER_PHASES_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/phases/phase.h"
#include "core/phases/trainer.h"
#include "core/train/recipe.h"

namespace rankfold {

// The phases that come before a student's. `job` must outlive them.

// Tunes the teacher, unless its head fits the training rows already.
std::unique_ptr<Phase> MakeTuneTeacherPhase(const TrainingJob& job);

// Evaluates the teacher, and stores its answers to the training rows.
std::unique_ptr<Phase> MakeRunTeacherPhase(const TrainingJob& job);

// After those, for the student's recipe: the model that it starts from, and the
// rows and the objective by which it learns.
absl::StatusOr<Pretrained> OpenStartingModel(const TrainingJob& job,
                                             const JobState& state);
void LearnFromTeacher(const v1::Plan& plan, const Corpus& corpus,
                      const JobState& state, Recipe& recipe);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_TEACHER_PHASES_H_
