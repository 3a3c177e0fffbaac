#include "core/phases/teacher_phases.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "core/assess/baselines.h"
#include "core/distil/answers.h"
#include "core/distil/objectives.h"
#include "core/infer/predictor.h"
#include "core/io/export.h"
#include "core/io/import.h"
#include "core/phases/train_phase.h"
#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

// The outputs of the two phases.
constexpr char kTuned[] = "teacher";
constexpr char kAnswers[] = "answers";

void Say(const PhaseContext& context, std::string_view message) {
  v1::Event event;
  event.mutable_notice()->set_message(message);
  context.host.Emit(std::move(event));
}

absl::StatusOr<Pretrained> OpenUntuned(const TrainingJob& job) {
  return Pretrained::Open(job.plan.teacher().spec().model().pretrained(),
                          job.teacher.empty() ? job.pretrained : job.teacher);
}

// As it stands after the first phase.
absl::StatusOr<Pretrained> OpenTeacher(const TrainingJob& job,
                                       const JobState& state) {
  if (!state.outputs.contains(kTuned)) return OpenUntuned(job);
  ASSIGN_OR_RETURN(
      const ScratchDirectory folder,
      ScratchDirectory::Create(job.output.parent_path(), "teacher-"));
  RETURN_IF_ERROR(ExportModel(job.plan.teacher(), state.outputs.at(kTuned), {},
                              folder.path()));
  return OpenExported(folder.path());
}

absl::StatusOr<std::unique_ptr<Network>> LoadTeacher(
    const TrainingJob& job, const PhaseContext& context,
    const JobState& state) {
  v1::Plan plan = DensePlan(job.plan.teacher());
  plan.clear_new_tensors();
  const auto [kernels, device] = context.PlacementFor(plan);
  auto network = std::make_unique<Network>(std::move(plan), kernels, device);
  ASSIGN_OR_RETURN(const Pretrained model, OpenTeacher(job, state));
  RETURN_IF_ERROR(
      ImportModel(model, network->plan(), network->parameters()).status());
  return network;
}

v1::Evaluation Evaluate(Network& network, const Corpus& corpus, Host& host) {
  return Predictor(network, corpus).Evaluate([&] {
    host.Enter(Activity::kEvaluation);
  });
}

class TuningStage : public Schedule {
 public:
  void Describe(v1::Progress& progress) const override {
    progress.set_stage(v1::STAGE_TUNE_TEACHER);
  }
};

class TuneTeacherPhase : public Phase {
 public:
  explicit TuneTeacherPhase(const TrainingJob& job) : job_(job) {}

  int64_t steps() const override { return job_.plan.teacher().total_steps(); }

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    if (steps() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(Corpus corpus, OpenCorpus(job_.teacher_corpus));
    corpus.train = corpus.LabelledRows();
    corpus.info.mutable_summary()->clear_unlabelled_rows();
    if (state.header.step() == 0) {
      if (TeacherMayFit(job_.plan)) {
        ASSIGN_OR_RETURN(const bool fits, Fits(corpus, context, state));
        if (fits) {
          Say(context,
              "The teacher fits the training rows already, and is not tuned.");
          return absl::OkStatus();
        }
      }
      context.Announce(v1::STAGE_TUNE_TEACHER);
    }
    const auto make_recipe = [&](const PhaseContext&, const JobState&) {
      Recipe recipe = TaskRecipe(job_.plan.teacher());
      recipe.corpus = corpus;
      recipe.initializer =
          [&](Network& network) -> absl::StatusOr<v1::WarmStart> {
        ASSIGN_OR_RETURN(const Pretrained model, OpenUntuned(job_));
        return ImportModel(model, network.plan(), network.parameters());
      };
      // A new head is at chance, and a pass of the dense model takes minutes.
      recipe.evaluates_start = recipe.plan.new_tensors().empty();
      recipe.schedules.emplace_back(
          [](Network&) { return std::make_unique<TuningStage>(); });
      return recipe;
    };
    RETURN_IF_ERROR(
        MakeTrainPhase(steps(), make_recipe, kTuned)->Run(context, state));
    v1::Result& result = *state.header.mutable_result();
    *result.mutable_teacher_eval() = result.eval();
    return absl::OkStatus();
  }

 private:
  // A head can have the right labels and be for another kind of text. Needless
  // tuning costs only time, so the bar is high.
  absl::StatusOr<bool> Fits(Corpus corpus, const PhaseContext& context,
                            const JobState& state) const {
    constexpr size_t kSampleRows = 512;
    constexpr double kMostError = 0.25;
    ASSIGN_OR_RETURN(const auto network, LoadTeacher(job_, context, state));
    corpus.eval =
        corpus.train.first(std::min(kSampleRows, corpus.train.size()));
    const auto error = [](const v1::Evaluation& evaluation) {
      return evaluation.has_accuracy() ? 1 - evaluation.accuracy()
                                       : evaluation.loss();
    };
    const double own = error(Evaluate(*network, corpus, context.host));
    context.host.Enter(Activity::kLoading);
    return own <= kMostError * error(EvaluateConstant(corpus));
  }

  const TrainingJob& job_;
};

class RunTeacherPhase : public Phase {
 public:
  explicit RunTeacherPhase(const TrainingJob& job) : job_(job) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    const bool resumed = state.outputs.contains(kAnswers);
    if (!resumed) context.Announce(v1::STAGE_RUN_TEACHER);
    TeacherAnswers answers(job_.plan, state.outputs[kAnswers]);
    // A crash from here on must not repeat the tuning.
    if (!resumed && state.outputs.contains(kTuned)) {
      RETURN_IF_ERROR(Checkpoint(context, state));
    }
    context.host.Enter(Activity::kLoading);
    ASSIGN_OR_RETURN(Corpus corpus, OpenCorpus(job_.teacher_corpus));
    ASSIGN_OR_RETURN(const auto network, LoadTeacher(job_, context, state));
    v1::Result& result = *state.header.mutable_result();
    if (!result.has_teacher_eval()) {
      *result.mutable_teacher_eval() = Evaluate(*network, corpus, context.host);
    }
    const std::vector<Example> rows = InFileOrder(corpus);
    // A fixed length, so that a resumed attempt has the same batches.
    const size_t stretch =
        size_t{4} * network->plan().spec().training().micro_batch_size();
    for (auto rest = std::span(rows).subspan(answers.rows()); !rest.empty();) {
      corpus.eval = rest.first(std::min(stretch, rest.size()));
      rest = rest.subspan(corpus.eval.size());
      Predictor(*network, corpus).Score([&](const ScoredBatch& scored) {
        answers.Append(std::ssize(scored.rows), scored.logits);
        context.host.Enter(Activity::kEvaluation);
      });
      if (rest.empty() ||
          !(context.host.WantsStop() || Clock::now() > next_checkpoint_)) {
        continue;
      }
      Say(context,
          absl::StrCat("The teacher has answered ", FormatCount(answers.rows()),
                       " of ", FormatCount(std::ssize(rows)), " rows."));
      RETURN_IF_ERROR(Checkpoint(context, state));
    }
    if (const auto peak = context.memory.Peak();
        peak && context.accelerator == nullptr) {
      result.set_peak_memory_bytes(std::max(*peak, result.peak_memory_bytes()));
    }
    if (HasOwnTeacher(job_.plan.spec())) state.outputs.erase(kTuned);
    return absl::OkStatus();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::minutes kCheckpointInterval{1};

  absl::Status Checkpoint(const PhaseContext& context, const JobState& state) {
    const Clock::time_point start = Clock::now();
    absl::Status saved = SaveBetweenSteps(context, state);
    next_checkpoint_ =
        Clock::now() + std::max<Clock::duration>(kCheckpointInterval,
                                                 10 * (Clock::now() - start));
    return saved;
  }

  const TrainingJob& job_;
  Clock::time_point next_checkpoint_ = Clock::now() + kCheckpointInterval;
};

}  // namespace

std::unique_ptr<Phase> MakeTuneTeacherPhase(const TrainingJob& job) {
  return std::make_unique<TuneTeacherPhase>(job);
}

std::unique_ptr<Phase> MakeRunTeacherPhase(const TrainingJob& job) {
  return std::make_unique<RunTeacherPhase>(job);
}

absl::StatusOr<Pretrained> OpenStartingModel(const TrainingJob& job,
                                             const JobState& state) {
  if (state.outputs.contains(kTuned)) return OpenTeacher(job, state);
  return Pretrained::Open(job.plan.spec().model().pretrained(), job.pretrained);
}

void LearnFromTeacher(const v1::Plan& plan, const Corpus& corpus,
                      const JobState& state, Recipe& recipe) {
  const NamedTensors& answers = state.outputs.at(kAnswers);
  recipe.corpus = WithAnswers(corpus, answers);
  recipe.objective = MakeDistillation(plan, FeatureVariance(answers));
  recipe.consumed_outputs = {kTuned};
}

}  // namespace rankfold
