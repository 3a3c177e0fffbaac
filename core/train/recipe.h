#ifndef RANKFOLD_CORE_TRAIN_RECIPE_H_
#define RANKFOLD_CORE_TRAIN_RECIPE_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/infer/network.h"
#include "core/tasks/runtime.h"

namespace rankfold {

// Replaces a new network's random weights, and reports what that lost.
using Initializer = std::function<absl::StatusOr<v1::WarmStart>(Network&)>;

// A model that runs beside the student and is not trained, such as a teacher.
// No checkpoint holds it, so its initializer runs in every attempt.
struct FrozenModel {
  v1::Plan plan;
  Initializer initializer;
};

// What a Learner trains, and how.
struct Recipe {
  using ScheduleFactory = std::function<std::unique_ptr<Schedule>(Network&)>;

  // The student's model, method, optimizer and precision.
  v1::Plan plan;
  std::shared_ptr<const Objective> objective;
  // Empty for a start from random weights.
  Initializer initializer;
  std::vector<FrozenModel> frozen;
  // Besides the method's own, which acts first.
  std::vector<ScheduleFactory> schedules;
  // In place of the job's rows.
  std::optional<Corpus> corpus;
  // Outputs of earlier phases that only the initializer needs. No later
  // checkpoint holds them.
  std::vector<std::string> consumed_outputs;
  // Whether what the initializer gives is evaluated before the first step.
  bool evaluates_start = true;
  // Whether a step gets a checkpoint, besides those that the plan times.
  std::function<bool(int64_t)> saves_after = [](int64_t) { return false; };
};

// From random weights, on the task's own loss.
inline Recipe TaskRecipe(const v1::Plan& plan) {
  return {plan, RuntimeOf(plan.spec().task()).MakeObjective(plan)};
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_RECIPE_H_
