#include "tests/simulated_gpu/simulated_gpu.h"

#include <ATen/record_function.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "tests/simulated_gpu/tape.h"

namespace rankfold {

class SimulatedGpu::QueuedGraph : public Graph {
 public:
  QueuedGraph(SimulatedGpu& gpu, const std::function<void()>& work)
      : gpu_(gpu), tape_(work) {
    ++gpu_.live_graphs_;
    gpu_.bytes_ += tape_.allocated_bytes();
    gpu_.peak_bytes_ = std::max(gpu_.peak_bytes_, gpu_.bytes_);
  }

  ~QueuedGraph() override {
    --gpu_.live_graphs_;
    gpu_.bytes_ -= tape_.allocated_bytes();
  }

  void Replay() override {
    gpu_.Queue([this] { gpu_.Replay(tape_); });
  }

 private:
  SimulatedGpu& gpu_;
  Tape tape_;
};

class SimulatedGpu::QueueFence : public Fence {
 public:
  explicit QueueFence(SimulatedGpu& gpu) : gpu_(gpu), place_(gpu.queued_) {}

  // Never, so that figures arrive as late as they can.
  bool Passed() override { return false; }
  void Wait() override { gpu_.RunUpTo(place_); }

 private:
  SimulatedGpu& gpu_;
  int64_t place_;
};

void SimulatedGpu::Queue(std::function<void()> work) {
  queue_.push_back(std::move(work));
  ++queued_;
  if (!lazy_) RunUpTo(queued_);
}

void SimulatedGpu::RunUpTo(int64_t count) {
  while (queued_ - std::ssize(queue_) < count) {
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    work();
  }
}

void SimulatedGpu::QueueCopy(const at::Tensor& from, const at::Tensor& to) {
  Queue([=] { to.copy_(from); });
}

std::unique_ptr<Fence> SimulatedGpu::NewFence() {
  return std::make_unique<QueueFence>(*this);
}

std::unique_ptr<Graph> SimulatedGpu::Capture(
    const std::function<void()>& work) {
  ReleaseMemory();
  try {
    return std::make_unique<QueuedGraph>(*this, work);
  } catch (const std::exception& error) {
    throw CaptureFailed(error.what());
  }
}

double SimulatedGpu::Time(const std::function<void()>& work) {
  // A callback is a plain function. What an operator calls does not count.
  static thread_local struct {
    int64_t depth, operators, kernels;
  } counts;
  RunUpTo(queued_);
  counts = {};
  const at::CallbackHandle callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction& call) {
            if (counts.depth++ == 0) {
              ++(std::string_view(call.name()).starts_with("rankfold::")
                     ? counts.kernels
                     : counts.operators);
            }
            return std::unique_ptr<at::ObserverContext>();
          },
          [](const at::RecordFunction&, at::ObserverContext*) {
            --counts.depth;
          })
          .scopes({at::RecordScope::FUNCTION}));
  work();
  RunUpTo(queued_);
  at::removeCallback(callback);
  return 1e-6 * static_cast<double>(counts.operators) +
         kernel_seconds_ * static_cast<double>(counts.kernels);
}

}  // namespace rankfold
