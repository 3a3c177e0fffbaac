#include <ATen/ops/full.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/tasks/registry.h"
#include "core/train/engine.h"
#include "core/train/self_check.h"
#include "kernels/graph/step_runner.h"

namespace rankfold {
namespace {

std::vector<std::string> FieldsOf(const Corpus& corpus) {
  return Batch::From(Pack(corpus, corpus.train.first(1), 0, 0)).Names();
}

class GpuEngine : public Engine {
 public:
  GpuEngine(const Recipe& recipe, const Corpus& corpus,
            Accelerator& accelerator, const v1::GpuCheck& check,
            int64_t earlier_peak)
      : accelerator_(accelerator),
        learner_(recipe, KernelsFor(check.custom_kernels()),
                 accelerator.device()),
        runner_(accelerator, learner_.AsTrainable(FieldsOf(corpus)),
                check.cuda_graphs()),
        peak_(earlier_peak) {}

  Learner& learner() override { return learner_; }

  void Submit(Shard shard) override {
    const v1::Plan& plan = learner_.plan();
    // One capacity for all passes keeps the graphs few. One for all replicas
    // has them warm up together, which their exchanges need.
    int64_t tokens = shard.most_tokens;
    for (const PackedBatch& pass : shard.micro_batches) {
      tokens = std::max(tokens, pass.tokens());
    }
    std::vector<at::Tensor> inputs;
    for (PackedBatch& pass : shard.micro_batches) {
      pass.PadTo(std::min<int64_t>(plan.spec().training().micro_batch_size(),
                                   plan.data().train_rows()),
                 Capacity(tokens, plan.data().batch_tokens()));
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
  Accelerator& accelerator_;
  Learner learner_;
  StepRunner runner_;
  int64_t peak_;
  int64_t activations_ = 0;
};

void Agree(Replicas& replicas, at::Device device, v1::GpuCheck& check) {
  const auto everywhere = [&](bool here) {
    const at::Tensor failures =
        at::full({1}, here ? 0.0 : 1.0, at::dtype(at::kFloat).device(device));
    replicas.Sum(failures);
    return failures.item<float>() == 0;
  };
  if (!everywhere(check.custom_kernels()) && check.custom_kernels()) {
    check.set_custom_kernels(false);
    check.add_kernel_mismatches("a kernel failed its check on another replica");
  }
  if (!everywhere(check.cuda_graphs()) && check.cuda_graphs()) {
    check.set_cuda_graphs(false);
    check.set_graph_mismatch("a graph failed its check on another replica");
  }
}

}  // namespace

std::unique_ptr<Engine> MakeGpuEngine(const Recipe& recipe,
                                      const Corpus& corpus,
                                      Accelerator& accelerator,
                                      const EventSink& emit,
                                      Replicas* replicas) {
  // The job's earlier phases count towards its peak, and the check does not.
  const int64_t earlier_peak = accelerator.MeasureMemory().peak_bytes;
  v1::Event event;
  *event.mutable_gpu_check() = CheckGpu(recipe, corpus, accelerator);
  if (replicas != nullptr) {
    Agree(*replicas, accelerator.device(), *event.mutable_gpu_check());
  }
  accelerator.ReleaseMemory();
  accelerator.ResetPeak();
  emit(event);
  return std::make_unique<GpuEngine>(recipe, corpus, accelerator,
                                     event.gpu_check(), earlier_peak);
}

}  // namespace rankfold
