#include "core/plan/run_length.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/text.h"
#include "core/data/split.h"
#include "core/methods/registry.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

constexpr int kUsualPatience = 4;
constexpr int kLeastEvaluationsToStop = 6;
// On fewer, the choice of a model would follow noise.
constexpr int kLeastSelectionRows = 150;

// On little data, epochs are added until a run has about this many steps.
struct FromScratch {
  int64_t steps;
  int least_epochs, most_epochs;
};

FromScratch RunFromScratch(HeadKind head, int batch_size) {
  // A click model learns its ids by heart in a few passes.
  if (head == HeadKind::kTabular) return {100, 2, 10};
  // Only a seventh of its tokens are targets.
  if (head == HeadKind::kMaskedLm) return {5000, 3, 40};
  // A classifier overfits by the rows that it has seen, whatever its batch.
  if (head == HeadKind::kSequence) {
    return {1500 * 64 / std::max(64, batch_size), 3, 20};
  }
  return {1500, 3, 20};
}

int UsualEpochs(const v1::JobSpec& spec, int64_t steps_per_epoch) {
  const int usual = TaskOf(spec.task()).traits().epochs;
  // A small model recovers from a decomposition, and follows a teacher, over
  // many more steps than fine-tuning takes.
  const Task& task = TaskOf(spec.task());
  if ((spec.has_distillation() ||
       RulesOf(spec).CalibrationTokens(spec.method())) &&
      LabelsText(task.Head(spec.data(), {}).kind)) {
    // Augmented copies about double the steps, however many they are.
    const int64_t least = std::min<int64_t>(
        usual, CeilDivide(int64_t{2} * usual,
                          1 + spec.distillation().augmented_copies()));
    return static_cast<int>(
        std::clamp<int64_t>(CeilDivide(2000, steps_per_epoch), least, 30));
  }
  if (!spec.model().pretrained().empty()) return usual;
  const FromScratch run = RunFromScratch(task.Head(spec.data(), {}).kind,
                                         spec.training().batch_size());
  return static_cast<int>(
      std::clamp<int64_t>(CeilDivide(run.steps, steps_per_epoch),
                          run.least_epochs, run.most_epochs));
}

}  // namespace

absl::Status PlanSteps(v1::Plan& plan) {
  v1::JobSpec& spec = *plan.mutable_spec();
  v1::TrainingSpec& training = *spec.mutable_training();
  const int64_t per_epoch =
      CeilDivide(plan.data().train_rows(), training.batch_size());
  const bool stops_early =
      MayStopEarly(spec) && plan.data().selection_rows() >= kLeastSelectionRows;
  if (stops_early) {
    training.set_keep(v1::TrainingSpec::KEEP_BEST);
    training.set_patience(kUsualPatience);
  } else if (training.keep() == v1::TrainingSpec::KEEP_UNSPECIFIED) {
    training.set_keep(v1::TrainingSpec::KEEP_LAST);
  }
  if (!training.has_epochs() && !training.has_max_steps()) {
    training.set_epochs(UsualEpochs(spec, per_epoch));
  }
  int64_t steps = training.has_epochs() ? training.epochs() * per_epoch
                                        : training.max_steps();
  if (training.has_max_steps()) steps = std::min(steps, training.max_steps());
  if (steps > kMaxSteps) {
    return FieldError("training.epochs",
                      absl::StrCat("makes more than ", FormatCount(kMaxSteps),
                                   " steps; lower it"));
  }
  plan.set_steps_per_epoch(per_epoch);
  plan.set_total_steps(steps);
  if (!training.has_eval_every_steps()) {
    training.set_eval_every_steps(std::min(
        stops_early ? CeilDivide(steps, kLeastEvaluationsToStop) : kMaxSteps,
        per_epoch * CeilDivide(CeilDivide(steps, per_epoch), 10)));
  }
  if (!spec.optimizer().has_warmup_steps()) {
    spec.mutable_optimizer()->set_warmup_steps(
        std::min<int64_t>(100, steps / 10));
  }
  return absl::OkStatus();
}

}  // namespace rankfold
