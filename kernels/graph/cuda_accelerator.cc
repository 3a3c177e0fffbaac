#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "kernels/gpu/gpu_kernels.h"
#include "kernels/graph/accelerator.h"
#include "kernels/graph/nccl_replicas.h"

namespace rankfold {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// A worker is shown only its own card.
constexpr c10::DeviceIndex kCard = 0;

c10::cuda::CUDAStream TheStream() {
  static const c10::cuda::CUDAStream stream =
      c10::cuda::getStreamFromPool(/*isHighPriority=*/false, kCard);
  return stream;
}

class CudaFence : public Fence {
 public:
  explicit CudaFence(cudaStream_t stream) {
    C10_CUDA_CHECK(cudaEventCreateWithFlags(
        &event_, cudaEventDisableTiming | cudaEventBlockingSync));
    C10_CUDA_CHECK(cudaEventRecord(event_, stream));
  }
  ~CudaFence() override { cudaEventDestroy(event_); }

  bool Passed() override {
    const cudaError_t state = cudaEventQuery(event_);
    if (state == cudaErrorNotReady) {
      // Or the next launch would report it as its own error.
      cudaGetLastError();
      return false;
    }
    C10_CUDA_CHECK(state);
    return true;
  }

  void Wait() override { C10_CUDA_CHECK(cudaEventSynchronize(event_)); }

 private:
  cudaEvent_t event_ = nullptr;
};

struct CudaGraph : Graph {
  void Replay() override { graph.replay(); }

  at::cuda::CUDAGraph graph;
  std::shared_ptr<c10::MempoolId_t> arena;
};

class CudaAccelerator : public Accelerator {
 public:
  CudaAccelerator()
      // Capture needs a stream other than the default. With everything on that
      // one, cuBLAS is warm there and autograd has no streams to join.
      : stream_(TheStream()) {
    c10::cuda::setCurrentCUDAStream(stream_);
  }

  at::Device device() const override { return {c10::kCUDA, kCard}; }

  const Kernels& FusedKernels(const GpuOptions& options) override {
    static std::map<GpuOptions, std::unique_ptr<Kernels>> all;
    std::unique_ptr<Kernels>& kernels = all[options];
    if (kernels == nullptr) {
      fused::cuda::Queue queue{stream_.stream()};
      C10_CUDA_CHECK(cudaDeviceGetAttribute(
          &queue.multiprocessors, cudaDevAttrMultiProcessorCount, kCard));
      kernels = MakeGpuKernels(queue, options);
    }
    return *kernels;
  }

  at::Tensor NewPinned(const at::Tensor& like) override {
    return at::empty(like.sizes(),
                     at::TensorOptions(like.dtype()).pinned_memory(true));
  }

  void QueueCopy(const at::Tensor& from, const at::Tensor& to) override {
    C10_CUDA_CHECK(cudaMemcpyAsync(to.mutable_data_ptr(), from.const_data_ptr(),
                                   to.nbytes(), cudaMemcpyDefault, stream_));
  }

  std::unique_ptr<Fence> NewFence() override {
    return std::make_unique<CudaFence>(stream_);
  }

  std::unique_ptr<Graph> Capture(const std::function<void()>& work) override {
    // Outside the `try`: an error here belongs to earlier work.
    ReleaseMemory();
    auto captured = std::make_unique<CudaGraph>();
    captured->arena = arena_.lock();
    try {
      // An id of zeros asks for a new pool. A released one must not be reused.
      captured->graph.capture_begin(captured->arena ? *captured->arena
                                                    : c10::MempoolId_t{0, 0});
      work();
      captured->graph.capture_end();
    } catch (const c10::Error& error) {
      Abandon(std::move(captured), error.what_without_backtrace());
    } catch (const std::exception& error) {
      Abandon(std::move(captured), error.what());
    }
    if (captured->arena == nullptr) {
      captured->arena =
          std::make_shared<c10::MempoolId_t>(captured->graph.pool());
      arena_ = captured->arena;
    }
    return captured;
  }

  double Time(const std::function<void()>& work) override {
    // By the host's clock, so that launches count too.
    using Clock = std::chrono::steady_clock;
    stream_.synchronize();
    const Clock::time_point start = Clock::now();
    work();
    stream_.synchronize();
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  void ReleaseMemory() override {
    stream_.synchronize();
    allocator::emptyCache();
  }

  Memory MeasureMemory() override {
    const auto figures = allocator::getDeviceStats(kCard);
    return {figures.allocated_bytes[0].peak, figures.reserved_bytes[0].current};
  }

  void ResetPeak() override { allocator::resetPeakStats(kCard); }

  std::string NewGroupId() override { return NewNcclId(); }

  std::unique_ptr<Replicas> JoinGroup(const std::string& id, int index,
                                      int count) override {
    return JoinNccl(id, index, count, stream_);
  }

  std::string StickyError() override {
    // This clears any other kind.
    cudaGetLastError();
    const cudaError_t error = cudaDeviceSynchronize();
    return error == cudaSuccess ? "" : cudaGetErrorString(error);
  }

 private:
  // A graph that is still capturing cannot be destroyed safely, so it leaks.
  [[noreturn]] static void Abandon(std::unique_ptr<CudaGraph> captured,
                                   std::string cause) {
    try {
      captured.release()->graph.capture_end();
    } catch (const std::exception&) {
      cause += " (and the capture could not be ended)";
    }
    throw CaptureFailed(cause);
  }

  c10::cuda::CUDAStream stream_;
  std::weak_ptr<c10::MempoolId_t> arena_;
};

}  // namespace

std::unique_ptr<Accelerator> OpenAccelerator() {
  // Creates the context now, and fails with the driver's own reason.
  if (const cudaError_t error = cudaSetDevice(kCard); error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA cannot start: ") +
                             cudaGetErrorString(error));
  }
  // A thread that spun on a hung card would pass for one that computes.
  C10_CUDA_CHECK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  at::globalContext().lazyInitDevice(c10::kCUDA);
  // Autograd's own thread would need a second cuBLAS workspace.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  at::globalContext().setAllowTF32CuBLAS(true);
  // BF16 products keep FP32 sums throughout.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  // cuDNN's attention builds a plan for each shape, and evaluation has many.
  at::globalContext().setSDPUseCuDNN(false);
  return std::make_unique<CudaAccelerator>();
}

}  // namespace rankfold
