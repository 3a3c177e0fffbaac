#include "core/phases/job_phases.h"

#include <cmath>
#include <functional>
#include <utility>

#include "common/errors.h"
#include "common/eval_metrics.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/families/registry.h"
#include "core/infer/generation.h"
#include "core/infer/predictor.h"
#include "core/io/export.h"
#include "core/io/first_token_twin.h"
#include "core/io/import.h"
#include "core/io/peft_export.h"
#include "core/methods/registry.h"
#include "core/onnx/export.h"
#include "core/phases/assess_phase.h"
#include "core/phases/teacher_phases.h"
#include "core/phases/train_phase.h"
#include "core/plan/extension.h"
#include "core/plan/planned_model.h"
#include "core/plan/teacher.h"
#include "core/train/training_loop.h"

namespace rankfold {
namespace {

constexpr char kModel[] = "model";

// What the model could do before it was decomposed.
absl::StatusOr<v1::Evaluation> EvaluateDense(const Pretrained& model,
                                             const v1::Plan& plan,
                                             const PhaseContext& context) {
  const auto [kernels, device] = context.PlacementFor(plan);
  Network dense(CalibrationPlan(plan), kernels, device);
  RETURN_IF_ERROR(ImportModel(model, dense.plan(), dense.parameters(),
                              {context.corpus.info.original_ids()})
                      .status());
  v1::Evaluation evaluation = Predictor(dense, context.corpus).Evaluate([] {});
  ClearDetails(evaluation);
  return evaluation;
}

// Gives a network that is to be trained the model's weights.
absl::StatusOr<v1::WarmStart> StartFrom(const Pretrained& model,
                                        const PhaseContext& context,
                                        Network& network) {
  const v1::Plan& plan = network.plan();
  const std::optional<int> tokens =
      RulesOf(plan.spec()).CalibrationTokens(plan.spec().method());
  if (tokens) context.Announce(v1::STAGE_DECOMPOSE);
  std::optional<v1::Evaluation> dense;
  // A teacher has been evaluated already.
  if (tokens && plan.new_tensors().empty() && !plan.spec().has_distillation()) {
    ASSIGN_OR_RETURN(dense, EvaluateDense(model, plan, context));
  }
  ASSIGN_OR_RETURN(const ImportOptions options,
                   Calibrate(model, plan, context.corpus, tokens.value_or(0),
                             context.PlacementFor(plan)));
  ASSIGN_OR_RETURN(v1::WarmStart start,
                   ImportModel(model, plan, network.parameters(), options));
  if (dense) *start.mutable_dense_eval() = *dense;
  context.memory.Peak();
  return start;
}

// Loads the pretrained model in the plan's formats, and does one thing with it.
class LoadedModelPhase : public Phase {
 public:
  using Use =
      std::function<absl::Status(Network&, const PhaseContext&, v1::Result&)>;

  LoadedModelPhase(const TrainingJob& job, Use use)
      : job_(job), use_(std::move(use)) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    const auto [kernels, device] = context.PlacementFor(job_.plan);
    Network network(job_.plan, kernels, device);
    RETURN_IF_ERROR(Load(network, context.memory));
    context.host.Enter(Activity::kSaving);
    v1::Result& result = *state.header.mutable_result() =
        DescribeModel(network);
    RETURN_IF_ERROR(use_(network, context, result));
    result.set_target_met(true);
    if (context.accelerator != nullptr) {
      result.set_peak_memory_bytes(
          context.accelerator->MeasureMemory().peak_bytes);
    } else if (const auto peak = context.memory.Peak()) {
      result.set_peak_memory_bytes(*peak);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Load(Network& network, MemoryMeter& memory) const {
    ASSIGN_OR_RETURN(const Pretrained model,
                     Pretrained::Open(job_.plan.spec().model().pretrained(),
                                      job_.pretrained));
    RETURN_IF_ERROR(
        ImportModel(model, job_.plan, network.parameters()).status());
    memory.Peak();
    return absl::OkStatus();
  }

  const TrainingJob& job_;
  Use use_;
};

class ExportPhase : public Phase {
 public:
  explicit ExportPhase(const TrainingJob& job) : job_(job) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    if (!context.IsFirstReplica()) return absl::OkStatus();
    context.host.Enter(Activity::kSaving);
    return ExportModel(
        job_.plan, state.outputs.at(kModel),
        WithThresholdOf(state.header.result(), context.corpus).info,
        job_.output);
  }

 private:
  const TrainingJob& job_;
};

// Writes the stored tensors in another format, and builds no network.
class TranscribePhase : public Phase {
 public:
  explicit TranscribePhase(const TrainingJob& job) : job_(job) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    const v1::Plan& plan = job_.plan;
    ASSIGN_OR_RETURN(
        const Pretrained model,
        Pretrained::Open(plan.spec().model().pretrained(), job_.pretrained));
    const bool onnx = ExportsOnnx(plan.spec());
    RETURN_IF_ERROR((onnx ? ExportOnnx : ExportPeft)(
        model, plan, context.corpus.info, job_.output));
    v1::Result& result = *state.header.mutable_result() =
        DescribeModel(plan, InitialRanks(plan));
    result.set_model_bytes(static_cast<int64_t>(std::filesystem::file_size(
        job_.output / (onnx ? kOnnxFile : kPeftWeightsFile))));
    result.set_target_met(true);
    return absl::OkStatus();
  }

 private:
  const TrainingJob& job_;
};

std::unique_ptr<Phase> Train(const TrainingJob& job) {
  const auto make_recipe = [&](const PhaseContext& context,
                               const JobState& state) {
    Recipe recipe = TaskRecipe(StudentPlan(job.plan));
    if (!job.plan.spec().model().pretrained().empty()) {
      recipe.initializer =
          [&](Network& network) -> absl::StatusOr<v1::WarmStart> {
        ASSIGN_OR_RETURN(const Pretrained model, OpenStartingModel(job, state));
        return StartFrom(model, context, network);
      };
    }
    recipe.saves_after = [&](int64_t own) {
      const int64_t step = job.plan.teacher().total_steps() + own;
      return step == ExtensionStep(job.plan) ||
             IsKeptCheckpoint(job.plan, step - 1, step);
    };
    if (job.plan.has_teacher()) {
      LearnFromTeacher(job.plan, context.corpus, state, recipe);
    }
    return recipe;
  };
  return MakeTrainPhase(StudentPlan(job.plan).total_steps(), make_recipe,
                        kModel);
}

std::unique_ptr<Phase> Convert(const TrainingJob& job) {
  if (!ExportsDense(job.plan.spec())) {
    return std::make_unique<TranscribePhase>(job);
  }
  return std::make_unique<LoadedModelPhase>(
      job, [&job](Network& network, const PhaseContext& context,
                  v1::Result& result) {
        v1::Plan plan = job.plan;
        NamedTensors tensors = network.method().Export();
        if (HasOwnMeanHead(plan.spec().model())) {
          ToFirstTokenPooling(plan, tensors);
          result.set_parameters(plan.size().parameters());
          result.set_dense_parameters(plan.size().dense_parameters());
          result.set_model_bytes(plan.size().model_bytes());
        }
        return ExportModel(plan, std::move(tensors), context.corpus.info,
                           job.output);
      });
}

std::unique_ptr<Phase> Predict(const TrainingJob& job) {
  return std::make_unique<LoadedModelPhase>(
      job,
      [&job](Network& network, const PhaseContext& context,
             v1::Result&) -> absl::Status {
        const auto progress = [&] {
          context.host.Enter(Activity::kEvaluation);
        };
        const auto predict = [&](Host::Append write) {
          return job.plan.spec().output().has_max_new_tokens()
                     ? WriteAnswers(network, context.corpus, write, progress)
                     : Predictor(network, context.corpus)
                           .WritePredictions(write);
        };
        if (job.write_predictions) return predict(job.write_predictions);
        ASSIGN_OR_RETURN(const Descriptor file,
                         Descriptor::Create(job.output / kPredictionsFile));
        return predict(
            [&](std::string_view lines) { return file.Write(lines); });
      });
}

std::unique_ptr<Phase> EvaluateFile(const TrainingJob& job) {
  return std::make_unique<LoadedModelPhase>(job, [](Network& network,
                                                    const PhaseContext& context,
                                                    v1::Result& result) {
    *result.mutable_eval() = Predictor(network, context.corpus).Evaluate([&] {
      context.host.Enter(Activity::kEvaluation);
    });
    if (std::isfinite(result.eval().loss())) return absl::OkStatus();
    return Error(absl::StatusCode::kOutOfRange, "NON_FINITE_OUTPUT",
                 "the model's loss is not finite; its weights are damaged or "
                 "have diverged, so train it again");
  });
}

}  // namespace

std::vector<std::unique_ptr<Phase>> PhasesOf(const TrainingJob& job) {
  std::vector<std::unique_ptr<Phase>> phases;
  if (!Trains(job.plan.spec())) {
    const v1::Operation operation = job.plan.spec().operation();
    const auto make = operation == v1::OPERATION_PREDICT    ? Predict
                      : operation == v1::OPERATION_EVALUATE ? EvaluateFile
                                                            : Convert;
    phases.push_back(make(job));
    return phases;
  }
  if (job.plan.has_teacher()) {
    phases.push_back(MakeTuneTeacherPhase(job));
    phases.push_back(MakeRunTeacherPhase(job));
  }
  phases.push_back(Train(job));
  phases.push_back(std::make_unique<ExportPhase>(job));
  phases.push_back(MakeAssessPhase(job));
  return phases;
}

}  // namespace rankfold
