#include "core/phases/train_phase.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/status.h"
#include "core/train/engine.h"
#include "core/train/training_loop.h"

namespace rankfold {
namespace {

// Gives the learner the weights with which this attempt starts.
absl::Status Prepare(Learner& learner, const PhaseContext& context,
                     JobState& state) {
  RETURN_IF_ERROR(learner.LoadFrozenModels());
  if (state.header.step() > 0) {
    if (learner.plan().has_adapter()) {
      RETURN_IF_ERROR(learner.Initialize().status());
    }
    learner.Restore(std::exchange(state.learner, {}));
    context.memory.Peak();
    state.storage.reset();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::optional<v1::WarmStart> start,
                   learner.Initialize());
  if (!start) return absl::OkStatus();
  if (start->has_decomposition_error()) {
    state.header.set_decomposition_error(start->decomposition_error());
  }
  if (start->has_dense_eval()) {
    *state.header.add_evaluations() = start->dense_eval();
  }
  v1::Event event;
  *event.mutable_warm_start() = *start;
  context.host.Emit(std::move(event));
  return absl::OkStatus();
}

void AddTotals(const v1::Result& earlier, std::optional<int64_t> peak,
               v1::Result& result) {
  result.set_steps(earlier.steps() + result.steps());
  if (result.has_best_step()) {
    result.set_best_step(earlier.steps() + result.best_step());
  }
  result.set_train_seconds(earlier.train_seconds() + result.train_seconds());
  if (earlier.has_teacher_eval()) {
    *result.mutable_teacher_eval() = earlier.teacher_eval();
  }
  if (peak) {
    result.set_peak_memory_bytes(std::max(
        {*peak, earlier.peak_memory_bytes(), result.peak_memory_bytes()}));
  }
}

class TrainPhase : public Phase {
 public:
  TrainPhase(int64_t steps, RecipeMaker make_recipe, std::string output)
      : steps_(steps),
        make_recipe_(std::move(make_recipe)),
        output_(std::move(output)) {}

  int64_t steps() const override { return steps_; }

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    ASSIGN_OR_RETURN(const Recipe recipe, make_recipe_(context, state));
    const Corpus& corpus = recipe.corpus ? *recipe.corpus : context.corpus;
    const EventSink emit = [&](v1::Event event) {
      context.host.Emit(std::move(event));
    };
    std::unique_ptr<Engine> engine =
        context.accelerator == nullptr
            ? MakeCpuEngine(recipe, context.memory)
            : MakeGpuEngine(recipe, corpus,
                            {*context.accelerator, context.replicas,
                             context.memory_bytes},
                            emit);
    // Not destroyed after an error on a GPU: a failed device aborts in
    // destructors.
    Engine* const running = engine.release();
    absl::Status trained = Train(*running, recipe, corpus, context, state);
    if (trained.ok() || absl::IsCancelled(trained) ||
        context.accelerator == nullptr) {
      engine.reset(running);
    }
    return trained;
  }

 private:
  absl::Status Train(Engine& engine, const Recipe& recipe, const Corpus& corpus,
                     const PhaseContext& context, JobState& state) {
    Learner& learner = engine.learner();
    RETURN_IF_ERROR(Prepare(learner, context, state));
    for (const std::string& name : recipe.consumed_outputs) {
      state.outputs.erase(name);
    }
    if (context.replicas != nullptr) {
      learner.Join(*context.replicas,
                   context.steps_before + state.header.step());
    }
    ASSIGN_OR_RETURN(Trained trained,
                     RunTrainingLoop(corpus, engine, state, context.host));
    state.outputs[output_] = std::move(trained.model);
    AddTotals(state.header.result(), engine.PeakMemory(), trained.result);
    *state.header.mutable_result() = std::move(trained.result);
    return absl::OkStatus();
  }

  int64_t steps_;
  RecipeMaker make_recipe_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Phase> MakeTrainPhase(int64_t steps, RecipeMaker make_recipe,
                                      std::string output) {
  return std::make_unique<TrainPhase>(steps, std::move(make_recipe),
                                      std::move(output));
}

}  // namespace rankfold
