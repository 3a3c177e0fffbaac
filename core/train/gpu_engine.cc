#include <algorithm>
#include <iterator>
#include <utility>

#include "core/train/engine.h"
#include "core/train/self_check.h"
#include "kernels/graph/step_runner.h"

namespace rankfold {
namespace {

class GpuEngine : public Engine {
 public:
  GpuEngine(const v1::Plan& plan, Accelerator& accelerator,
            const v1::GpuCheck& check)
      : plan_(plan),
        accelerator_(accelerator),
        learner_(plan, KernelsFor(check.custom_kernels()),
                 accelerator.device()),
        runner_(accelerator, learner_.AsTrainable(), check.cuda_graphs()) {}

  Learner& learner() override { return learner_; }

  void Submit(std::vector<PackedBatch> passes) override {
    // One capacity for all passes keeps the graphs few.
    int64_t tokens = 0;
    for (const PackedBatch& pass : passes) {
      tokens = std::max<int64_t>(tokens, std::ssize(pass.ids));
    }
    std::vector<at::Tensor> inputs;
    for (PackedBatch& pass : passes) {
      pass.PadTo(std::min<int64_t>(plan_.spec().training().micro_batch_size(),
                                   plan_.data().train_rows()),
                 Capacity(tokens, plan_.data().batch_tokens()));
      std::ranges::copy(Batch::From(pass).Tensors(),
                        std::back_inserter(inputs));
    }
    runner_.Submit(inputs, learner_.method().NextStepIsCapturable());
  }

  std::vector<StepFigures> Collect(bool wait) override {
    std::vector<StepFigures> finished;
    for (const at::Tensor& figures : runner_.Collect(wait)) {
      finished.push_back(
          {figures[0].item<double>(), figures[1].item<double>()});
    }
    return finished;
  }

  void Reshaped() override {
    runner_.DropGraphs();
    PeakMemory();
    accelerator_.ResetPeak();
  }

  void Describe(v1::Progress& progress) override {
    const Accelerator::Memory measured = accelerator_.MeasureMemory();
    v1::Memory& memory = *progress.mutable_memory();
    memory = HeldBy(learner_.parameters());
    // Right after a compaction nothing has run, so the last figure stands.
    if (measured.peak_bytes > TotalHeld(memory)) {
      activations_ = measured.peak_bytes - TotalHeld(memory);
    }
    memory.set_activations_bytes(activations_);
    memory.set_peak_bytes(*PeakMemory());
    memory.set_reserved_bytes(measured.reserved_bytes);
    progress.set_graph_captures(runner_.captures());
    progress.set_graph_replays(runner_.replays());
  }

  std::optional<int64_t> PeakMemory() override {
    return peak_ = std::max(peak_, accelerator_.MeasureMemory().peak_bytes);
  }

 private:
  const v1::Plan& plan_;
  Accelerator& accelerator_;
  Learner learner_;
  StepRunner runner_;
  int64_t peak_ = 0;
  int64_t activations_ = 0;
};

}  // namespace

std::unique_ptr<Engine> MakeGpuEngine(const v1::Plan& plan,
                                      const Corpus& corpus,
                                      Accelerator& accelerator,
                                      const EventSink& emit) {
  v1::Event event;
  *event.mutable_gpu_check() = CheckGpu(plan, corpus, accelerator);
  emit(event);
  return std::make_unique<GpuEngine>(plan, accelerator, event.gpu_check());
}

}  // namespace rankfold
