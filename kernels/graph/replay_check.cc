#include "kernels/graph/replay_check.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <utility>

namespace rankfold {
namespace {

// A figure is a mean, in which errors cancel. An update has passed through many
// products.
constexpr double kRoundingsInAFigure = 2;
constexpr double kRoundingsInAnUpdate = 16;
// A fault shows in every round, and an unlucky order of atomic sums does not.
constexpr int kMostRounds = 3;
constexpr double kNoiseMargin = 4;

struct StepsOutcome {
  at::Tensor figures;
  Snapshot state;
};

// The distance in each figure, then in each tensor of the state.
at::Tensor Distances(const StepsOutcome& a, const StepsOutcome& b) {
  std::vector<at::Tensor> all = {(a.figures - b.figures).abs().to(at::kFloat)};
  for (size_t i = 0; i < a.state.copies().size(); ++i) {
    const at::Tensor difference =
        a.state.copies()[i].to(at::kFloat) - b.state.copies()[i].to(at::kFloat);
    all.push_back(difference.norm().view(1));
  }
  return at::cat(all);
}

}  // namespace

std::string CompareReplayWithEager(
    Accelerator& accelerator, const Trainable& trainable,
    const std::vector<StepRunner::Tensors>& batches, double rounding) {
  const Snapshot start(trainable.state());
  const auto run = [&](bool graphs, int times = 1) {
    StepRunner runner(accelerator, trainable, graphs);
    std::vector<StepsOutcome> outcomes;
    for (int time = 0; time < times; ++time) {
      for (size_t i = 0; i < batches.size(); ++i) {
        runner.Submit(batches[i], /*capturable=*/true, /*seed=*/i);
      }
      at::Tensor figures = at::stack(runner.Collect(/*wait=*/true)).flatten();
      outcomes.push_back({std::move(figures), Snapshot(trainable.state())});
      start.Restore();
    }
    runner.DropGraphs();
    return outcomes;
  };
  const StepsOutcome eager = run(false)[0];
  // A job that diverges at once fails by its own loss, with a better message.
  if (!eager.figures.isfinite().all().item<bool>()) return "";
  const int64_t figures = eager.figures.numel();
  const at::Tensor allowed =
      rounding * Distances(eager, {eager.figures * 0, start});
  allowed.slice(0, 0, figures).mul_(kRoundingsInAFigure);
  allowed.slice(0, figures).mul_(kRoundingsInAnUpdate);

  at::Tensor nearest = Distances(run(true)[0], eager);
  at::Tensor within = nearest <= allowed;
  at::Tensor noise = allowed.new_zeros(allowed.sizes());
  // Atomic sums vary in their last bits, and Adam's first steps magnify that
  // without bound where a gradient is nearly 0. Only a measurement can tell.
  for (int round = 0; round < kMostRounds && !within.all().item<bool>();
       ++round) {
    const at::Tensor among_eager = Distances(run(false)[0], eager);
    const std::vector<StepsOutcome> replays = run(true, 2);
    // Noise is in both kinds of run. A number on the host varies only the eager
    // ones, and a race in the graph only its replays.
    noise = noise.fmax(among_eager.minimum(Distances(replays[0], replays[1])));
    nearest = nearest.fmin(Distances(replays[0], eager));
    within = nearest <= allowed + kNoiseMargin * noise;
  }
  if (!within.slice(0, 0, figures).all().item<bool>()) {
    return "a replayed step reports another loss or rate than an eager one";
  }
  if (!within.all().item<bool>()) {
    return "a replayed step leaves other weights or moments than an eager one";
  }
  return "";
}

}  // namespace rankfold
