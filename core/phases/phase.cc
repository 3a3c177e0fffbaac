#include "core/phases/phase.h"

#include <utility>

#include "common/status.h"
#include "core/train/checkpoint.h"

namespace rankfold {
namespace {

// Turns a phase's steps into the job's.
class PhaseHost : public ForwardingHost {
 public:
  PhaseHost(Host& host, int64_t steps_before, int64_t total_steps)
      : ForwardingHost(host),
        steps_before_(steps_before),
        total_steps_(total_steps) {}

  void Emit(v1::Event event) override {
    const auto shift = [&](auto* part) {
      part->set_step(steps_before_ + part->step());
    };
    if (event.has_progress()) {
      shift(event.mutable_progress());
      event.mutable_progress()->set_total_steps(total_steps_);
    }
    if (event.has_evaluation()) shift(event.mutable_evaluation());
    if (event.has_ranks()) shift(event.mutable_ranks());
    if (event.has_stage_change()) shift(event.mutable_stage_change());
    ForwardingHost::Emit(std::move(event));
  }

  absl::Status SaveCheckpoint(int64_t step, Writer write) override {
    return ForwardingHost::SaveCheckpoint(steps_before_ + step, write);
  }

 private:
  int64_t steps_before_;
  int64_t total_steps_;
};

int64_t SumOfSteps(std::span<const std::unique_ptr<Phase>> phases) {
  int64_t steps = 0;
  for (const auto& phase : phases) steps += phase->steps();
  return steps;
}

absl::Status SaveBeforePhase(const JobState& state, Host& host) {
  host.Enter(Activity::kSaving);
  RETURN_IF_ERROR(host.SaveCheckpoint(
      0, [&](Host::Append append) { return WriteCheckpoint(state, append); }));
  return host.WantsStop() ? absl::CancelledError("stopped at a checkpoint")
                          : absl::OkStatus();
}

void FinishPhase(JobState& state) {
  internal::CheckpointHeader next;
  next.set_phase(state.header.phase() + 1);
  *next.mutable_result() = state.header.result();
  state = {std::move(next), std::move(state.outputs)};
}

}  // namespace

absl::StatusOr<v1::Result> RunPhases(
    std::span<const std::unique_ptr<Phase>> phases, const PhaseContext& context,
    JobState state) {
  const auto first = static_cast<size_t>(state.header.phase());
  if (first >= phases.size()) {
    return absl::InternalError("the saved state is that of another job");
  }
  for (size_t index = first; index < phases.size(); ++index) {
    const int64_t steps_before = SumOfSteps(phases.first(index));
    PhaseHost host(context.host, steps_before, SumOfSteps(phases));
    if (index > first && phases[index]->steps() > 0 &&
        context.IsFirstReplica()) {
      RETURN_IF_ERROR(SaveBeforePhase(state, host));
    }
    host.Enter(Activity::kLoading);
    RETURN_IF_ERROR(phases[index]->Run(
        {context.corpus, host, context.memory, context.accelerator,
         context.replicas, steps_before},
        state));
    FinishPhase(state);
  }
  return context.IsFirstReplica() ? state.header.result() : v1::Result();
}

}  // namespace rankfold
