#include "core/phases/phase.h"

#include <utility>

#include "common/status.h"
#include "core/infer/network.h"
#include "core/train/checkpoint.h"
#include "kernels/graph/accelerator.h"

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

void FinishPhase(JobState& state) {
  internal::CheckpointHeader next;
  next.set_phase(state.header.phase() + 1);
  *next.mutable_result() = state.header.result();
  state = {std::move(next), std::move(state.outputs)};
}

}  // namespace

void PhaseContext::Announce(v1::Stage stage, int64_t step) const {
  v1::Event event;
  event.mutable_stage_change()->set_stage(stage);
  event.mutable_stage_change()->set_step(step);
  host.Emit(std::move(event));
}

Placement PhaseContext::PlacementFor(const v1::Plan& plan) const {
  if (accelerator != nullptr) {
    return {LibraryKernels(), accelerator->device()};
  }
  return {KernelsFor(plan.spec().resources().custom_kernels())};
}

absl::Status SaveBetweenSteps(const PhaseContext& context,
                              const JobState& state) {
  if (!context.IsFirstReplica()) return absl::OkStatus();
  Host& host = context.host;
  host.Enter(Activity::kSaving);
  RETURN_IF_ERROR(host.SaveCheckpoint(
      0, [&](Host::Append append) { return WriteCheckpoint(state, append); }));
  return host.WantsStop() ? absl::CancelledError("stopped at a checkpoint")
                          : absl::OkStatus();
}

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
    const PhaseContext own{context.corpus,   host,
                           context.memory,   context.accelerator,
                           context.replicas, context.memory_bytes,
                           steps_before};
    if (index > first && phases[index]->steps() > 0) {
      RETURN_IF_ERROR(SaveBetweenSteps(own, state));
    }
    host.Enter(Activity::kLoading);
    RETURN_IF_ERROR(phases[index]->Run(own, state));
    FinishPhase(state);
  }
  return context.IsFirstReplica() ? state.header.result() : v1::Result();
}

}  // namespace rankfold
