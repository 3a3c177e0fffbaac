#include "kernels/graph/step_runner.h"

#include <ATen/Context.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace rankfold {
namespace {

using at::Tensor;

// cuBLAS sets itself up on first use, which a capture does not allow.
constexpr int kWarmupSteps = 2;

int64_t RoundUp(int64_t size, int64_t unit) {
  return (size + unit - 1) / unit * unit;
}

}  // namespace

int64_t Capacity(int64_t size, int64_t largest) {
  // A multiple of 16 fills the tensor cores' tiles.
  const int64_t unit =
      RoundUp(std::max<int64_t>(largest, 1), int64_t{8} * 16) / 8;
  return RoundUp(std::max<int64_t>(size, 1), unit);
}

StepRunner::StepRunner(Accelerator& accelerator, Trainable trainable,
                       bool graphs)
    : accelerator_(accelerator),
      trainable_(std::move(trainable)),
      graphs_(graphs) {}

StepRunner::Lane& StepRunner::LaneFor(const Tensors& inputs) {
  std::vector<int64_t> shapes;
  for (const Tensor& input : inputs) {
    shapes.push_back(input.dim());
    shapes.insert(shapes.end(), input.sizes().begin(), input.sizes().end());
  }
  const auto [entry, added] = lanes_.try_emplace(shapes);
  Lane& lane = entry->second;
  for (size_t i = 0; added && i < inputs.size(); ++i) {
    lane.inputs.push_back(inputs[i].new_empty(
        inputs[i].sizes(), inputs[i].options().device(accelerator_.device())));
    for (Tensors& pinned : lane.pinned) {
      pinned.push_back(accelerator_.NewPinned(inputs[i]));
    }
  }
  return lane;
}

void StepRunner::Step(const Lane& lane) {
  const Tensor figures = trainable_.step(lane.inputs);
  if (!figures_.defined()) {
    figures_ = figures.new_empty(figures.sizes());
    for (Tensor& pinned : pinned_figures_) {
      pinned = accelerator_.NewPinned(figures);
    }
  }
  figures_.copy_(figures);
}

void StepRunner::Capture(Lane& lane, const Tensors& inputs) {
  while (!running_.empty()) FinishOldest();
  int64_t size = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    lane.inputs[i].copy_(inputs[i]);
    size += inputs[i].numel();
  }
  // A smaller graph reuses the arena's blocks, but a larger one would add its
  // own to them, and so would its warm-up.
  if (size > arena_size_) {
    DropGraphs();
    const Snapshot before(trainable_.state());
    for (int step = 0; step < kWarmupSteps; ++step) Step(lane);
    before.Restore();
    arena_size_ = size;
  }
  // Running out of memory, or losing a replica, says nothing against graphs.
  std::exception_ptr other_cause;
  try {
    lane.graph = accelerator_.Capture([&] {
      try {
        Step(lane);
      } catch (const c10::OutOfMemoryError&) {
        other_cause = std::current_exception();
        throw;
      } catch (const ReplicasFailed&) {
        other_cause = std::current_exception();
        throw;
      }
    });
  } catch (const CaptureFailed&) {
    if (other_cause) std::rethrow_exception(other_cause);
    throw;
  }
  ++captures_;
}

void StepRunner::Submit(const Tensors& inputs, bool capturable, uint64_t seed) {
  Lane& lane = LaneFor(inputs);
  const bool replay = graphs_ && capturable;
  if (replay && lane.graph == nullptr) Capture(lane, inputs);
  if (graphs_ && !capturable) DropGraphs();
  // The step before last used the same pinned buffers.
  if (running_.size() == kAhead) FinishOldest();
  const int64_t turn = submitted_++ % kAhead;
  for (size_t i = 0; i < inputs.size(); ++i) {
    accelerator_.QueueCopy(lane.pinned[turn][i].copy_(inputs[i]),
                           lane.inputs[i]);
  }
  at::Generator(at::globalContext().defaultGenerator(accelerator_.device()))
      .set_current_seed(seed);
  if (replay) {
    lane.graph->Replay();
    ++replays_;
  } else {
    Step(lane);
  }
  accelerator_.QueueCopy(figures_, pinned_figures_[turn]);
  running_.push_back(accelerator_.NewFence());
}

void StepRunner::FinishOldest() {
  running_.front()->Wait();
  const Tensor& figures =
      pinned_figures_[(submitted_ - std::ssize(running_)) % kAhead];
  finished_.push_back(figures.clone());
  running_.pop_front();
}

StepRunner::Tensors StepRunner::Collect(bool wait) {
  while (!running_.empty() && (wait || running_.front()->Passed())) {
    FinishOldest();
  }
  return std::exchange(finished_, {});
}

void StepRunner::DropGraphs() {
  while (!running_.empty()) FinishOldest();
  for (auto& [shapes, lane] : lanes_) lane.graph.reset();
  arena_size_ = 0;
  accelerator_.ReleaseMemory();
}

}  // namespace rankfold
