// The accelerator of the tests' stand-in for rankfold-worker-cuda. The words in
// SIMULATED_FAULTS choose its faults.

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

#include "kernels/cpu/cpu_passes.h"
#include "kernels/operators/devices.h"
#include "tests/simulated_gpu/simulated_gpu.h"

namespace rankfold {
namespace {

bool HasFault(const std::string& word) {
  const char* faults = std::getenv("SIMULATED_FAULTS");
  return faults != nullptr &&
         std::string(faults).find(word) != std::string::npos;
}

// Wrong only in one gradient, which no loss would show at once.
class WrongPasses : public fused::cpu::CpuPasses {
 public:
  using CpuPasses::Backward;

  void Backward(const fused::FeedForward& layer, fused::ConstMatrix incoming,
                const fused::FeedForwardGradients& gradients) const override {
    CpuPasses::Backward(layer, incoming, gradients);
    std::fill_n(gradients.bias.data, gradients.bias.columns / 2, 0.0F);
  }
};

class FaultyGpu : public SimulatedGpu {
 public:
  std::unique_ptr<Graph> Capture(const std::function<void()>& work) override {
    if (HasFault("capture")) throw CaptureFailed("operation not permitted");
    return SimulatedGpu::Capture(work);
  }

  double Time(const std::function<void()>& work) override {
    set_kernel_seconds(HasFault("slow") ? 1 : 0);
    timing_ = true;
    const double seconds = SimulatedGpu::Time(work);
    timing_ = false;
    return seconds;
  }

  Memory MeasureMemory() override {
    Memory memory = SimulatedGpu::MeasureMemory();
    if (HasFault("pool")) memory.reserved_bytes += int64_t{1} << 30;
    return memory;
  }

  std::string StickyError() override { return sticky_; }

 private:
  void Replay(Graph& graph) override {
    if (timing_) {
      graph.Replay();
      return;
    }
    // After the check at the start.
    if (++replays_ == 10) {
      TORCH_CHECK_WITH(OutOfMemoryError, !HasFault("memory"), "out of memory");
      if (HasFault("sticky")) sticky_ = "an illegal memory access";
      TORCH_CHECK(sticky_.empty(), "CUDA error");
    }
    if (!HasFault("replay") || replays_ == 1) graph.Replay();
  }

  bool timing_ = false;
  int replays_ = 0;
  std::string sticky_;
};

}  // namespace

std::unique_ptr<Accelerator> OpenAccelerator() {
  if (HasFault(std::getenv("CUDA_VISIBLE_DEVICES"))) {
    throw std::runtime_error("CUDA cannot start: the card fell off the bus");
  }
  static const WrongPasses wrong;
  if (HasFault("kernel")) fused::SetPasses(wrong);
  return std::make_unique<FaultyGpu>();
}

}  // namespace rankfold
