#ifndef RANKFOLD_KERNELS_GRAPH_STEP_RUNNER_H_
#define RANKFOLD_KERNELS_GRAPH_STEP_RUNNER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/graph/accelerator.h"
#include "kernels/graph/trainable.h"

namespace rankfold {

// What to pad a batch of `size` items to: a multiple of an eighth of the
// `largest` that is expected, so that a few graphs serve every batch.
int64_t Capacity(int64_t size, int64_t largest);

// Feeds an accelerator with steps, and stays at most two ahead of it. Each
// shape of the inputs gets its own graph.
class StepRunner {
 public:
  using Tensors = std::vector<at::Tensor>;

  // Without `graphs`, steps run operator by operator.
  StepRunner(Accelerator& accelerator, Trainable trainable, bool graphs);

  // Queues one step on `inputs`, which are on the host and may be reused at
  // once. A capture leaves the trainable's state as it was. A step that is not
  // `capturable` runs operator by operator, in the memory of the graphs.
  // `seed` is for the device's generator, whose draws a replay does not repeat.
  void Submit(const Tensors& inputs, bool capturable = true, uint64_t seed = 0);

  // The figures of the steps that have finished since the last call, in order
  // and on the host. With `wait`, that is all of them.
  Tensors Collect(bool wait);

  // Frees every graph and their arena. Call it when a tensor that the step uses
  // has been replaced, and before the next Submit.
  void DropGraphs();

  int64_t captures() const { return captures_; }
  int64_t replays() const { return replays_; }

 private:
  static constexpr int kAhead = 2;

  // All that belongs to one shape of the inputs.
  struct Lane {
    Tensors inputs;
    std::array<Tensors, kAhead> pinned;
    std::unique_ptr<Graph> graph;
  };

  Lane& LaneFor(const Tensors& inputs);
  void Capture(Lane& lane, const Tensors& inputs);
  void Step(const Lane& lane);
  void FinishOldest();

  Accelerator& accelerator_;
  Trainable trainable_;
  bool graphs_;
  std::map<std::vector<int64_t>, Lane> lanes_;
  // The size of the inputs of the graph that made the arena, or 0.
  int64_t arena_size_ = 0;
  // Outside the arena, which other graphs overwrite.
  at::Tensor figures_;
  std::array<at::Tensor, kAhead> pinned_figures_;
  std::deque<std::unique_ptr<Fence>> running_;
  Tensors finished_;
  int64_t submitted_ = 0;
  int64_t captures_ = 0;
  int64_t replays_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_STEP_RUNNER_H_
