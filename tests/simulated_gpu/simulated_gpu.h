#ifndef RANKFOLD_TESTS_SIMULATED_GPU_SIMULATED_GPU_H_
#define RANKFOLD_TESTS_SIMULATED_GPU_SIMULATED_GPU_H_

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "kernels/graph/accelerator.h"

namespace rankfold {

// An accelerator whose memory is the host's, and whose graphs are tapes.
class SimulatedGpu : public Accelerator {
 public:
  // If `lazy`, copies and replays run only when something waits for them, as
  // late as a GPU might. Operators outside a graph do not join that queue.
  explicit SimulatedGpu(bool lazy = false) : lazy_(lazy) {}

  at::Device device() const override { return at::kCPU; }
  const Kernels& FusedKernels(const GpuOptions& options) override {
    return rankfold::FusedKernels();
  }
  at::Tensor NewPinned(const at::Tensor& like) override {
    return like.new_empty(like.sizes());
  }
  void QueueCopy(const at::Tensor& from, const at::Tensor& to) override;
  std::unique_ptr<Fence> NewFence() override;
  std::unique_ptr<Graph> Capture(const std::function<void()>& work) override;
  // Counts operators, so that a choice by time is the same in every run.
  double Time(const std::function<void()>& work) override;
  void ReleaseMemory() override { RunUpTo(queued_); }
  // Counts only what graphs hold.
  Memory MeasureMemory() override { return {peak_bytes_, bytes_}; }
  void ResetPeak() override { peak_bytes_ = bytes_; }
  std::string StickyError() override { return ""; }

  // In simulated_group.cc.
  std::string NewGroupId() override;
  std::unique_ptr<Replicas> JoinGroup(const std::string& id, int index,
                                      int count) override;

  // The time of each fused kernel. LibTorch's operators take a microsecond.
  void set_kernel_seconds(double seconds) { kernel_seconds_ = seconds; }
  int live_graphs() const { return live_graphs_; }

 protected:
  // Runs in place of each replay, so that a subclass can plant a fault.
  virtual void Replay(Graph& graph) { graph.Replay(); }

 private:
  class QueuedGraph;
  class QueueFence;

  void Queue(std::function<void()> work);
  void RunUpTo(int64_t count);

  bool lazy_;
  double kernel_seconds_ = 0;
  std::deque<std::function<void()>> queue_;
  int64_t queued_ = 0;
  int live_graphs_ = 0;
  int64_t bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SIMULATED_GPU_SIMULATED_GPU_H_
