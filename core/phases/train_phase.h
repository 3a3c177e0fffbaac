#ifndef RANKFOLD_CORE_PHASES_TRAIN_PHASE_H_
#define RANKFOLD_CORE_PHASES_TRAIN_PHASE_H_

#include <functional>
#include <memory>
#include <string>

#include "core/phases/phase.h"
#include "core/train/recipe.h"

namespace rankfold {

// The arguments outlive the recipe.
using RecipeMaker =
    std::function<absl::StatusOr<Recipe>(const PhaseContext&, const JobState&)>;

// Trains a recipe's student, and leaves its exported tensors as the output of
// this name. `make_recipe` sees the earlier phases' outputs, and its plan has
// `steps` steps. The job's result becomes that of this model, with the steps,
// the time and the peak memory of all phases so far.
std::unique_ptr<Phase> MakeTrainPhase(int64_t steps, RecipeMaker make_recipe,
                                      std::string output);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_TRAIN_PHASE_H_
