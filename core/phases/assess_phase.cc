#include "core/phases/assess_phase.h"

#include "common/eval_metrics.h"
#include "common/status.h"
#include "core/assess/baselines.h"
#include "core/assess/warnings.h"
#include "core/infer/predictor.h"
#include "core/io/import.h"
#include "core/plan/planned_model.h"
#include "core/schema/weight_formats.h"

namespace rankfold {
namespace {

class AssessPhase : public Phase {
 public:
  explicit AssessPhase(const TrainingJob& job) : job_(job) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    if (!context.IsFirstReplica()) return absl::OkStatus();
    state.outputs.clear();
    v1::Result& result = *state.header.mutable_result();
    const Corpus corpus = WithThresholdOf(result, context.corpus);
    if (IsRounded(job_.plan.spec().output().weights())) {
      context.Announce(v1::STAGE_ROUND);
      *result.mutable_unrounded_eval() = result.eval();
      ASSIGN_OR_RETURN(*result.mutable_eval(), EvaluateStored(context, corpus));
      v1::Event event;
      ClearDetails(*event.mutable_evaluation() = result.eval());
      context.host.Emit(std::move(event));
    }
    const int64_t step =
        result.has_best_step() ? result.best_step() : result.steps();
    result.mutable_eval()->set_step(step);
    Corpus unseen = corpus;
    unseen.eval = unseen.UnseenRows();
    if (!unseen.eval.empty() &&
        unseen.eval.size() < context.corpus.eval.size()) {
      ASSIGN_OR_RETURN(*result.mutable_unseen_eval(),
                       EvaluateStored(context, unseen));
      result.mutable_unseen_eval()->set_step(step);
      ClearDetails(*result.mutable_unseen_eval());
    }
    context.host.Enter(Activity::kLoading);
    ClearDetails(*result.mutable_baseline_eval() =
                     EvaluateBaselines(context.corpus));
    if (result.has_teacher_eval()) ClearDetails(*result.mutable_teacher_eval());
    if (result.has_unrounded_eval()) {
      ClearDetails(*result.mutable_unrounded_eval());
    }
    for (const std::string& warning : WarningsOfResult(result)) {
      result.add_warnings(warning);
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::Evaluation> EvaluateStored(const PhaseContext& context,
                                                const Corpus& corpus) const {
    ASSIGN_OR_RETURN(const Pretrained stored,
                     OpenExported(job_.output, job_.pretrained));
    const v1::Plan plan = PlanAsStored(job_.plan, stored.tensorised());
    const auto [kernels, device] = context.PlacementFor(plan);
    Network network(plan, kernels, device);
    RETURN_IF_ERROR(ImportModel(stored, plan, network.parameters()).status());
    return Predictor(network, corpus).Evaluate([&] {
      context.host.Enter(Activity::kEvaluation);
    });
  }

  const TrainingJob& job_;
};

}  // namespace

Corpus WithThresholdOf(const v1::Result& result, Corpus corpus) {
  if (result.eval().has_threshold()) {
    corpus.info.mutable_summary()->set_threshold(result.eval().threshold());
  }
  return corpus;
}

std::unique_ptr<Phase> MakeAssessPhase(const TrainingJob& job) {
  return std::make_unique<AssessPhase>(job);
}

}  // namespace rankfold
