#include <algorithm>
#include <utility>

#include "core/train/engine.h"

namespace rankfold {
namespace {

class CpuEngine : public Engine {
 public:
  CpuEngine(const Recipe& recipe, MemoryMeter& memory)
      : memory_(memory),
        learner_(recipe,
                 KernelsFor(recipe.plan.spec().resources().custom_kernels())) {}

  Learner& learner() override { return learner_; }

  void Submit(Shard shard) override {
    std::vector<Batch> batches(shard.micro_batches.size());
    std::ranges::transform(shard.micro_batches, batches.begin(), Batch::From);
    const auto loss = learner_.Step(batches).item<double>();
    finished_.push_back(
        {loss, learner_.optimizer().learning_rate().item<double>()});
  }

  std::vector<StepFigures> Collect(bool wait) override {
    return std::exchange(finished_, {});
  }

  void Reshaped() override {
    memory_.Peak();
    ReturnFreeMemory();
  }

  void Describe(v1::Progress& progress) override {
    *progress.mutable_memory() = memory_.Measure(learner_.parameters());
  }

  std::optional<int64_t> PeakMemory() override { return memory_.Peak(); }

 private:
  MemoryMeter& memory_;
  Learner learner_;
  std::vector<StepFigures> finished_;
};

}  // namespace

std::unique_ptr<Engine> MakeCpuEngine(const Recipe& recipe,
                                      MemoryMeter& memory) {
  return std::make_unique<CpuEngine>(recipe, memory);
}

}  // namespace rankfold
