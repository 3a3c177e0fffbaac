#ifndef RANKFOLD_CORE_PHASES_PHASE_H_
#define RANKFOLD_CORE_PHASES_PHASE_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/data/corpus.h"
#include "core/infer/calibration.h"
#include "core/methods/schedule.h"
#include "core/train/host.h"
#include "core/train/job_state.h"
#include "core/train/memory_meter.h"
#include "kernels/graph/accelerator.h"
#include "kernels/graph/replicas.h"

namespace rankfold {

// What the phases of one attempt share.
struct PhaseContext {
  // Only that one writes files and checkpoints.
  bool IsFirstReplica() const {
    return replicas == nullptr || replicas->index() == 0;
  }

  // Tells the job's watchers. `step` is the phase's own.
  void Announce(v1::Stage stage, int64_t step = 0) const;

  // For a model that only runs forward, or is measured. A GPU's fused kernels
  // are checked only before training, so there it gets LibTorch's.
  Placement PlacementFor(const v1::Plan& plan) const;

  const Corpus& corpus;
  // A phase counts its own steps from 0. The host gets those of the whole job.
  Host& host;
  MemoryMeter& memory;
  // Null on a CPU.
  Accelerator* accelerator = nullptr;
  // Null if there is only one.
  Replicas* replicas = nullptr;
  // See TrainingJob.
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  // Those of the earlier phases.
  int64_t steps_before = 0;
};

// One part of a job, with its own models and steps.
class Phase {
 public:
  virtual ~Phase() = default;

  // 0 if it does not train.
  virtual int64_t steps() const { return 0; }

  // Adds to the outputs of `state` and to its header's result. Those are all
  // that a later phase may rely on, since it may run in another process.
  virtual absl::Status Run(const PhaseContext& context, JobState& state) = 0;
};

// Saves a checkpoint while no learner exists. Returns Cancelled if the host
// wants to stop.
absl::Status SaveBetweenSteps(const PhaseContext& context,
                              const JobState& state);

// Runs the phases from where `state` stands. A checkpoint precedes every later
// phase that trains, so a crash in it repeats no earlier one. Returns Cancelled
// after the checkpoint that the host asked for.
absl::StatusOr<v1::Result> RunPhases(
    std::span<const std::unique_ptr<Phase>> phases, const PhaseContext& context,
    JobState state);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_PHASE_H_
