#include "kernels/graph/step_runner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <set>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/checked_kernels.h"
#include "kernels/graph/replay_check.h"
#include "tests/simulated_gpu/simulated_gpu.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using Tensors = StepRunner::Tensors;

// Keeps a running sum of its inputs, and counts its steps.
struct Summer {
  Trainable AsTrainable() {
    return {[this](const Tensors& inputs) {
              ++host_calls;
              total += inputs[0].sum() * (uses_host_number ? host_calls : 1);
              steps += 1;
              return at::stack({total, steps});
            },
            [this] { return Tensors{total, steps}; }};
  }

  Tensor total = at::full({}, 0.0F);
  Tensor steps = at::full({}, 0.0F);
  int host_calls = 0;
  bool uses_host_number = false;
};

Tensors Input(int64_t size, float value) { return {at::full({size}, value)}; }

TEST(StepRunnerTest, EachStepGetsItsOwnInputsHoweverLateItRuns) {
  SimulatedGpu gpu(/*lazy=*/true);
  Summer summer;
  StepRunner runner(gpu, summer.AsTrainable(), /*graphs=*/true);
  const Tensors reused = Input(1, 0);
  for (int step = 1; step <= 9; ++step) {
    reused[0].fill_(step);
    runner.Submit(reused);
  }
  Tensors figures = runner.Collect(/*wait=*/false);
  EXPECT_EQ(figures.size(), 7) << "the last two steps need not have finished";
  for (const Tensor& late : runner.Collect(/*wait=*/true)) {
    figures.push_back(late);
  }
  for (int step = 1; step <= 9; ++step) {
    // Warm-up and capture have left no trace.
    EXPECT_EQ(figures.at(step - 1)[0].item<int>(), step * (step + 1) / 2);
    EXPECT_EQ(figures.at(step - 1)[1].item<int>(), step);
  }
  EXPECT_EQ(summer.host_calls, 3);
  EXPECT_EQ(runner.replays(), 9);
}

TEST(StepRunnerTest, SmallerGraphsJoinTheArenaAndALargerOneReplacesIt) {
  SimulatedGpu gpu(/*lazy=*/true);
  Summer summer;
  StepRunner runner(gpu, summer.AsTrainable(), /*graphs=*/true);
  for (const int size : {8, 4, 8, 2, 4}) runner.Submit(Input(size, 1));
  EXPECT_EQ(gpu.live_graphs(), 3);
  EXPECT_EQ(runner.captures(), 3);
  for (const int size : {16, 4}) runner.Submit(Input(size, 1));
  EXPECT_EQ(gpu.live_graphs(), 2);
  EXPECT_EQ(runner.Collect(/*wait=*/true).back()[0].item<int>(), 46);
}

TEST(StepRunnerTest, FullMemoryAndALostReplicaAreNoFaultsOfTheCapture) {
  const auto in_capture = [](void (*fail)()) {
    SimulatedGpu gpu;
    Summer summer;
    Trainable trainable = summer.AsTrainable();
    trainable.step = [&, step = trainable.step](const Tensors& inputs) {
      // After the warm-up.
      if (summer.host_calls >= 2) fail();
      return step(inputs);
    };
    StepRunner(gpu, trainable, /*graphs=*/true).Submit(Input(1, 1));
  };
  EXPECT_THROW(in_capture([] { C10_THROW_ERROR(OutOfMemoryError, "full"); }),
               c10::OutOfMemoryError);
  EXPECT_THROW(in_capture([] { throw ReplicasFailed("gone"); }),
               ReplicasFailed);
  EXPECT_THROW(in_capture([] { TORCH_CHECK(false, "not permitted"); }),
               CaptureFailed);
}

TEST(StepRunnerTest, AReplacedTensorNeedsANewCapture) {
  for (const bool drop : {true, false}) {
    SimulatedGpu gpu;
    Summer summer;
    StepRunner runner(gpu, summer.AsTrainable(), /*graphs=*/true);
    runner.Submit(Input(1, 1));
    summer.total = at::full({}, 100.0F);
    if (drop) {
      runner.DropGraphs();
      EXPECT_EQ(gpu.MeasureMemory().reserved_bytes, 0);
    }
    runner.Submit(Input(1, 1));
    EXPECT_EQ(runner.Collect(/*wait=*/true).back()[0].item<int>(),
              drop ? 101 : 2);
  }
}

TEST(StepRunnerTest, TheComparisonCatchesAFrozenHostNumber) {
  for (const bool frozen : {false, true}) {
    SimulatedGpu gpu;
    Summer summer{.uses_host_number = frozen};
    EXPECT_EQ(CompareReplayWithEager(gpu, summer.AsTrainable(),
                                     {Input(2, 1), Input(2, 3)}, kTf32Rounding)
                  .empty(),
              !frozen);
    EXPECT_EQ(summer.steps.item<int>(), 0);
    EXPECT_EQ(gpu.live_graphs(), 0);
  }
}

// The total gets an error that differs in each run, as from atomic sums, and
// another under replay.
std::string CompareNoisySteps(double noise, double fault, double rounding) {
  class NoisyGpu : public SimulatedGpu {
   public:
    std::function<void()> before_replay;

   private:
    void Replay(Graph& graph) override {
      before_replay();
      graph.Replay();
    }
  } gpu;
  Random random;
  const Tensor total = at::full({1000}, 0.0F);
  const Tensor error = at::full({1000}, 0.0F);
  gpu.before_replay = [&] {
    error.copy_(fault + random.Normal({1000}) * noise);
  };
  const auto step = [&](const Tensors& inputs) {
    total.add_(1 + error);
    return inputs[0].sum().to(at::kFloat).view(1);
  };
  // Each run ends with a call of this.
  const auto state = [&] {
    error.copy_(random.Normal({1000}) * noise);
    return Tensors{total};
  };
  return CompareReplayWithEager(gpu, {step, state}, {Input(2, 1)}, rounding);
}

TEST(StepRunnerTest, TheComparisonsLimitFollowsThePrecisionAndTheNoise) {
  EXPECT_NE(CompareNoisySteps(0, 0.02, kTf32Rounding), "");
  EXPECT_EQ(CompareNoisySteps(0, 0.02, kBf16Rounding), "");
  EXPECT_EQ(CompareNoisySteps(0.1, 0, kTf32Rounding), "");
  EXPECT_NE(CompareNoisySteps(0.1, 1, kTf32Rounding), "");
}

TEST(StepRunnerTest, AFewCapacitiesHoldEveryBatch) {
  for (const int64_t largest : {1, 100, 1111, 4096, 70001}) {
    std::set<int64_t> capacities;
    for (int64_t size = 0; size <= largest; ++size) {
      const int64_t capacity = Capacity(size, largest);
      ASSERT_GE(capacity, std::max<int64_t>(size, 1));
      ASSERT_LE(capacity, size + largest / 8 + 16);
      capacities.insert(capacity);
    }
    EXPECT_LE(capacities.size(), 8);
    EXPECT_GE(Capacity(3 * largest, largest), 3 * largest);
  }
}

}  // namespace
}  // namespace rankfold
