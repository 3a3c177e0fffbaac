#include <algorithm>
#include <optional>
#include <utility>

#include "core/plan/planned_model.h"
#include "core/train/engine.h"
#include "kernels/step_formats.h"

namespace rankfold {
namespace {

// Nothing for the reference kernels.
std::optional<StepFormats::Choice> FormatsOf(const v1::JobSpec& spec) {
  if (!spec.resources().custom_kernels()) return std::nullopt;
  return StepFormats::Fastest(SavedFormatOf(spec),
                              spec.precision() != v1::PRECISION_FP32);
}

class CpuEngine : public Engine {
 public:
  CpuEngine(const Recipe& recipe, MemoryMeter& memory)
      : memory_(memory),
        formats_(FormatsOf(recipe.plan.spec())),
        learner_(recipe,
                 KernelsFor(recipe.plan.spec().resources().custom_kernels())) {}

  Learner& learner() override { return learner_; }

  void Submit(Shard shard) override {
    std::vector<Batch> batches(shard.micro_batches.size());
    std::ranges::transform(shard.micro_batches, batches.begin(), Batch::From);
    std::optional<StepFormats> formats;
    if (formats_) formats.emplace(*formats_);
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
  std::optional<StepFormats::Choice> formats_;
  Learner learner_;
  std::vector<StepFigures> finished_;
};

}  // namespace

SavedAs SavedFormatOf(const v1::JobSpec& spec) {
  const auto format = ActivationsOf(spec);
  if (format == v1::TrainingSpec::ACTIVATIONS_FP8) return SavedAs::kFp8;
  return format == v1::TrainingSpec::ACTIVATIONS_BF16 ? SavedAs::kBf16
                                                      : SavedAs::kFp32;
}

std::unique_ptr<Engine> MakeCpuEngine(const Recipe& recipe,
                                      MemoryMeter& memory) {
  return std::make_unique<CpuEngine>(recipe, memory);
}

}  // namespace rankfold
