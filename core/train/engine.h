#ifndef RANKFOLD_CORE_TRAIN_ENGINE_H_
#define RANKFOLD_CORE_TRAIN_ENGINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/plan/shards.h"
#include "core/train/kernel_choice.h"
#include "core/train/learner.h"
#include "core/train/memory_meter.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

struct StepFigures {
  double loss;
  double learning_rate;
};

// Runs a learner's steps on one kind of device.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual Learner& learner() = 0;

  // Takes this replica's part of one step. The step may still be running when
  // this returns.
  virtual void Submit(Shard shard) = 0;
  // The steps that have finished since the last call. With `wait`, all of them.
  virtual std::vector<StepFigures> Collect(bool wait) = 0;

  // Call it when a schedule has replaced tensors that a step uses.
  virtual void Reshaped() = 0;

  // Sets the memory, and whatever else this kind of device has to report.
  virtual void Describe(v1::Progress& progress) = 0;
  virtual std::optional<int64_t> PeakMemory() = 0;
};

// All arguments but the recipe must outlive the engine.

std::unique_ptr<Engine> MakeCpuEngine(const Recipe& recipe,
                                      MemoryMeter& memory);

// First checks the kernels and the graphs that the plan asks for, and does
// without whichever failed, on this or another replica. It takes the fastest of
// the remaining paths, and emits the outcome.
std::unique_ptr<Engine> MakeGpuEngine(const Recipe& recipe,
                                      const Corpus& corpus, const GpuShare& gpu,
                                      const EventSink& emit);

SavedAs SavedFormatOf(const v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_ENGINE_H_
