#include "core/phases/job_phases.h"

#include <functional>
#include <utility>

#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/infer/predictor.h"
#include "core/io/export.h"
#include "core/io/import.h"
#include "core/phases/train_phase.h"
#include "core/train/training_loop.h"

namespace rankfold {
namespace {

constexpr char kModel[] = "model";

Initializer FromPretrained(const TrainingJob& job, MemoryMeter& memory) {
  return [&](Network& network) -> absl::StatusOr<v1::WarmStart> {
    ASSIGN_OR_RETURN(
        const Pretrained model,
        Pretrained::Open(job.plan.spec().model().pretrained(), job.pretrained));
    absl::StatusOr<v1::WarmStart> start =
        ImportModel(model, network.plan(), network.parameters());
    memory.Peak();
    return start;
  };
}

// Loads the pretrained model in the plan's formats, and does one thing with it.
class LoadedModelPhase : public Phase {
 public:
  using Use =
      std::function<absl::Status(Network&, const PhaseContext&, JobState&)>;

  LoadedModelPhase(const TrainingJob& job, Use use)
      : job_(job), use_(std::move(use)) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    Network network(job_.plan,
                    KernelsFor(job_.plan.spec().resources().custom_kernels()));
    RETURN_IF_ERROR(FromPretrained(job_, context.memory)(network).status());
    context.host.Enter(Activity::kSaving);
    RETURN_IF_ERROR(use_(network, context, state));
    v1::Result& result = *state.header.mutable_result() =
        DescribeModel(network);
    result.set_target_met(true);
    if (const auto peak = context.memory.Peak()) {
      result.set_peak_memory_bytes(*peak);
    }
    return absl::OkStatus();
  }

 private:
  const TrainingJob& job_;
  Use use_;
};

class ExportPhase : public Phase {
 public:
  explicit ExportPhase(const TrainingJob& job) : job_(job) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    if (!context.IsFirstReplica()) return absl::OkStatus();
    context.host.Enter(Activity::kSaving);
    return ExportModel(job_.plan, state.outputs.at(kModel), context.corpus.info,
                       job_.output);
  }

 private:
  const TrainingJob& job_;
};

std::unique_ptr<Phase> Train(const TrainingJob& job, MemoryMeter& memory) {
  const auto make_recipe = [&](const JobState&) {
    Recipe recipe = TaskRecipe(job.plan);
    if (!job.plan.spec().model().pretrained().empty()) {
      recipe.initializer = FromPretrained(job, memory);
    }
    return recipe;
  };
  return MakeTrainPhase(job.plan.total_steps(), make_recipe, kModel);
}

std::unique_ptr<Phase> Convert(const TrainingJob& job) {
  return std::make_unique<LoadedModelPhase>(
      job, [](Network& network, const PhaseContext&, JobState& state) {
        state.outputs[kModel] = network.method().Export();
        return absl::OkStatus();
      });
}

std::unique_ptr<Phase> Predict(const TrainingJob& job) {
  return std::make_unique<LoadedModelPhase>(
      job, [&job](Network& network, const PhaseContext& context, JobState&) {
        return Predictor(network, context.corpus)
            .WritePredictions(job.output / kPredictionsFile);
      });
}

}  // namespace

std::vector<std::unique_ptr<Phase>> PhasesOf(const TrainingJob& job,
                                             MemoryMeter& memory) {
  std::vector<std::unique_ptr<Phase>> phases;
  if (job.plan.spec().operation() == v1::OPERATION_PREDICT) {
    phases.push_back(Predict(job));
    return phases;
  }
  phases.push_back(Trains(job.plan.spec()) ? Train(job, memory) : Convert(job));
  phases.push_back(std::make_unique<ExportPhase>(job));
  return phases;
}

}  // namespace rankfold
