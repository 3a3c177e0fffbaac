#ifndef RANKFOLD_KERNELS_GRAPH_ACCELERATOR_H_
#define RANKFOLD_KERNELS_GRAPH_ACCELERATOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "kernels/graph/replicas.h"
#include "kernels/kernels.h"

namespace rankfold {

// Recorded work, with its addresses, shapes and host scalars frozen.
class Graph {
 public:
  virtual ~Graph() = default;
  // Queues the work, and does not wait for it.
  virtual void Replay() = 0;
};

// A place in the queue of work.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual bool Passed() = 0;
  virtual void Wait() = 0;
};

// The allocator may be left capturing, so the process must not go on.
class CaptureFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A GPU with one queue, on which LibTorch's operators run too. Use it from the
// thread that opened it.
class Accelerator {
 public:
  // As the allocator counts them.
  struct Memory {
    int64_t peak_bytes;
    int64_t reserved_bytes;
  };

  virtual ~Accelerator() = default;

  virtual at::Device device() const = 0;

  // They last as long as the process.
  virtual const Kernels& FusedKernels(const GpuOptions& options) = 0;

  // Host memory that QueueCopy can use, shaped like `like`.
  virtual at::Tensor NewPinned(const at::Tensor& like) = 0;
  // One side is pinned, and must be left alone until a later fence has passed.
  virtual void QueueCopy(const at::Tensor& from, const at::Tensor& to) = 0;
  virtual std::unique_ptr<Fence> NewFence() = 0;

  // Records `work` without running it. Graphs that are alive together share one
  // arena, so `work` must keep no tensor that it allocates, and they must be
  // destroyed together. Throws CaptureFailed.
  virtual std::unique_ptr<Graph> Capture(const std::function<void()>& work) = 0;

  // The seconds until all that `work` queues has run, from an empty queue.
  virtual double Time(const std::function<void()>& work) = 0;

  // Waits, then gives cached memory and dead arenas back to the driver.
  virtual void ReleaseMemory() = 0;
  // A replay bypasses the allocator, so its peak is that of its capture.
  virtual Memory MeasureMemory() = 0;
  virtual void ResetPeak() = 0;

  // Joins the GPUs of `count` processes. One of them makes the id, and all pass
  // it in. Both throw ReplicasFailed.
  virtual std::string NewGroupId() = 0;
  virtual std::unique_ptr<Replicas> JoinGroup(const std::string& id, int index,
                                              int count) = 0;

  // The error that has ended this process's use of the device, or "".
  virtual std::string StickyError() = 0;
};

// The first visible GPU. Throws if there is none that this program can use.
// Each program links one definition.
std::unique_ptr<Accelerator> OpenAccelerator();

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_GRAPH_ACCELERATOR_H_
