// What holds for every method, precision and optimizer.

#include <cmath>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/layers/autograd.h"
#include "core/plan/state_size.h"
#include "core/schema/model_size.h"
#include "core/train/engine.h"
#include "core/train/memory_meter.h"
#include "core/train/training_loop.h"
#include "tests/support/recording_host.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

constexpr char kShortRun[] = "training { batch_size: 8 max_steps: 8 }";

// Of the blocks of memory themselves, whatever views there are of them.
int64_t AllocatedBytes(Learner& learner) {
  std::set<const void*> seen;
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) {
    if (tensor.defined() && seen.insert(tensor.storage().data()).second) {
      bytes += static_cast<int64_t>(tensor.storage().nbytes());
    }
  };
  for (const auto& [name, tensor] : learner.parameters().State(true)) {
    add(tensor);
  }
  for (const Parameter& parameter : learner.parameters().all()) {
    for (const Tensor& tensor :
         {parameter.value, parameter.rest, parameter.value.grad()}) {
      add(tensor);
    }
  }
  return bytes;
}

TEST(SaversTest, EachPrecisionHasItsBytesPerParameter) {
  for (const auto& [precision, bytes] : {std::pair("FP32", 16),
                                         {"BF16_MIXED", 16},
                                         {"BF16", 8},
                                         {"COLLAGE_LIGHT", 10},
                                         {"COLLAGE_PLUS", 12}}) {
    const v1::Plan plan =
        SmallLlama(absl::StrCat("method { dense {} } optimizer { kind: "
                                "KIND_ADAMW } precision: PRECISION_",
                                precision, " ", kShortRun));
    Learner learner(TaskRecipe(plan), FusedKernels());
    TrainSmall(plan, SmallCorpus(8, 0, plan), learner, 0, 1);
    EXPECT_EQ(AllocatedBytes(learner), bytes * plan.size().parameters())
        << precision;
  }
}

TEST(SaversTest, EachMethodHasItsEntriesForAMatrix) {
  constexpr int64_t kM = 53;
  constexpr int64_t kN = 36;
  constexpr int64_t kR = 4;
  for (const auto& [method, entries] :
       {std::pair("low_rank_ipa", 4 * kM * kR + kN * kR),
        {"galore", kM * kN + kN * kR + 2 * kM * kR},
        {"lora", 4 * kR * (kM + kN)},
        {"lte", kR * (kM + kN) * 4 * 5}}) {
    const v1::Plan plan = SmallLlama(
        absl::StrCat("method { ", method,
                     " { rank: 4 layers: '*.0.mlp.up_proj' } } ", kShortRun));
    Learner learner(TaskRecipe(plan), FusedKernels());
    EXPECT_EQ(AllocatedBytes(learner),
              16 * plan.size().parameters() + 4 * (entries - 3 * kM * kN))
        << method;
  }
  const v1::Plan plan = SmallLlama(
      "method { low_rank_lr { rank: 4 layers: '*.0.mlp.up_proj' } }");
  Learner learner(TaskRecipe(plan), FusedKernels());
  EXPECT_EQ(AllocatedBytes(learner),
            4 * (plan.size().parameters() + kR * (kM + kN)));
}

TEST(SaversTest, EachLearnsWithEveryModelInTheBytesThatWerePlanned) {
  for (const v1::Plan& plan : SaverPlans(
           "training { batch_size: 8 max_steps: 30 }", /*sparse=*/false)) {
    SCOPED_TRACE(plan.spec().DebugString());
    Corpus corpus = SmallCorpus(8, 0, plan);
    corpus.eval = corpus.train;
    Learner learner(TaskRecipe(plan), FusedKernels());
    const double before = Evaluate(learner.network(), corpus).loss();
    TrainSmall(plan, corpus, learner);
    // Through a new DLRM, a slope is too small for FP32 to measure.
    if (!plan.spec().method().has_low_rank_lr() ||
        plan.spec().task() != v1::TASK_CLICK_PREDICTION) {
      EXPECT_LT(Evaluate(learner.network(), corpus).loss(), before);
    }
    const int64_t bytes = AllocatedBytes(learner);
    EXPECT_EQ(TotalHeld(HeldBy(learner.parameters())), bytes);
    if (plan.spec().method().has_comera()) continue;
    // Each buffer of FP8 moments ends in a partial group.
    EXPECT_NEAR(bytes, StateBytes(plan),
                plan.spec().optimizer().fp8_moments()
                    ? 16 * (plan.layers_size() + 2)
                    : 0);

    // The export alone is the model.
    v1::Plan dense = plan;
    dense.mutable_spec()->mutable_method()->mutable_dense();
    dense.mutable_spec()->set_precision(v1::PRECISION_FP32);
    Network loaded(dense, FusedKernels());
    const NamedTensors exported = learner.method().Export();
    ASSERT_EQ(exported.size(), loaded.parameters().all().size());
    for (const Parameter& parameter : loaded.parameters().all()) {
      parameter.Stored().Write(exported.at(parameter.name));
    }
    EXPECT_NEAR(Evaluate(loaded, corpus).loss(),
                Evaluate(learner.network(), corpus).loss(), 1e-6);
  }
}

void ExpectToResume(const v1::Plan& plan, const std::vector<int64_t>& stops) {
  SCOPED_TRACE(plan.spec().DebugString());
  const Corpus corpus = SmallCorpus(21, 0, plan);
  Learner whole(TaskRecipe(plan), FusedKernels());
  TrainSmall(plan, corpus, whole);

  auto learner = std::make_unique<Learner>(TaskRecipe(plan), FusedKernels());
  int64_t begin = 0;
  for (const int64_t stop : stops) {
    TrainSmall(plan, corpus, *learner, std::exchange(begin, stop), stop);
    const LearnerState saved = learner->Save();
    learner = std::make_unique<Learner>(TaskRecipe(plan), FusedKernels());
    learner->Restore(saved);
  }
  TrainSmall(plan, corpus, *learner, begin);
  const LearnerState resumed = learner->Save();
  for (const auto& [name, tensor] : whole.Save().tensors) {
    EXPECT_TRUE(resumed.tensors.at(name).equal(tensor)) << name;
  }
  EXPECT_EQ(resumed.numbers, whole.Save().numbers);
}

TEST(SaversTest, EachResumesBitForBit) {
  for (const v1::Plan& plan : SaverPlans(kShortRun, /*sparse=*/true)) {
    ExpectToResume(plan, {1, 2, 3, 7});
  }
  for (const char* precision : {"FP32", "COLLAGE_PLUS"}) {
    ExpectToResume(
        SmallPlan(absl::StrCat(
            "method { comera { max_rank: 6 target_ratio: 0.3 } } training { "
            "batch_size: 8 max_steps: 40 } precision: PRECISION_",
            precision)),
        {5, 20, 28, 30, 38});
  }
}

constexpr char kMatrix[] = "model.layers.0.mlp.up_proj.weight";

// The matrix before and after a short run.
std::pair<Tensor, Tensor> Trained(const std::string& rest) {
  const v1::Plan plan = SmallLlama(rest + kShortRun);
  Learner learner(TaskRecipe(plan), FusedKernels());
  const Tensor start = Widened(CopyOf(learner, kMatrix));
  TrainSmall(plan, SmallCorpus(8, 0, plan), learner);
  return {start, Widened(CopyOf(learner, kMatrix))};
}

TEST(SaversTest, WeightDecayReachesEveryMatrixThatIsNotFrozen) {
  const auto kept = [](const std::string& method) {
    const auto [start, end] = Trained("method { " + method +
                                      " } optimizer { learning_rate: 1e-5 "
                                      "weight_decay: 100 warmup_steps: 0 } ");
    return (end.norm() / start.norm()).item<double>();
  };
  for (const char* method :
       {"dense {}", "galore {}", "low_rank_ipa { redraw_every_steps: 3 }",
        "low_rank_lr {}", "lte {}"}) {
    EXPECT_NEAR(kept(method), std::exp(-0.0045), 5e-4) << method;
  }
  EXPECT_NEAR(kept("lora {}"), 1, 5e-4);
}

TEST(SaversTest, AFoldIntoOneBf16PartKeepsASmallChangeOnAverage) {
  for (const std::string method : {"lora", "low_rank_ipa", "lte"}) {
    const std::string job =
        "method { " + method +
        " { train_rest: false } } optimizer { learning_rate: 4e-6 } ";
    const auto [start, end] = Trained(job);
    const auto [narrow_start, narrow_end] =
        Trained(job + "precision: PRECISION_BF16 ");
    const Tensor change = end - start;
    EXPECT_NEAR(
        (((narrow_end - narrow_start) * change).sum() / change.square().sum())
            .item<double>(),
        1, 0.25)
        << method;
  }
}

TEST(SaversTest, AnotherJobsStateIsRefused) {
  const v1::Plan first = SmallLlama("method { lora { rank: 2 } }");
  const v1::Plan second = SmallLlama("method { lora { rank: 3 } }");
  Learner learner(TaskRecipe(first), FusedKernels());
  EXPECT_THROW(
      Learner(TaskRecipe(second), FusedKernels()).Restore(learner.Save()),
      c10::Error);
}

std::vector<double> Losses(const v1::Plan& plan) {
  Learner learner(TaskRecipe(plan), FusedKernels());
  return TrainSmall(plan, SmallCorpus(21, 0, plan), learner).losses;
}

TEST(SaversTest, RecomputationAndMicroBatchesChangeNoResult) {
  std::vector<v1::Plan> plans = OtherSmallPlans(kShortRun);
  for (const char* method :
       {"method { low_rank_ipa { train_rest: false } }",
        "method { lte { heads: 2 } }",
        "method { galore { rank: 5 } } optimizer { kind: KIND_SGD }"}) {
    plans.push_back(SmallPlan(absl::StrCat(method, kShortRun)));
  }
  for (const v1::Plan& plan : plans) {
    SCOPED_TRACE(plan.spec().DebugString());
    const Tensor expected = at::tensor(Losses(plan));
    v1::Plan other = plan;
    other.mutable_spec()->mutable_training()->set_recompute(true);
    EXPECT_TRUE(Close(at::tensor(Losses(other)), expected, 1e-5));
    other.mutable_spec()->mutable_training()->set_micro_batch_size(
        plan.spec().method().has_lte() ? 2 : 3);
    EXPECT_TRUE(Close(at::tensor(Losses(other)), expected, 1e-4));
  }
  v1::Plan plan = SmallLlama(absl::StrCat(
      "method { dense {} } optimizer { kind: KIND_ADALOMO } ", kShortRun));
  const std::vector<double> expected = Losses(plan);
  plan.mutable_spec()->mutable_training()->set_recompute(true);
  EXPECT_EQ(Losses(plan), expected);
}

TEST(SaversTest, AFrozenMatrixOrARecomputedBlockKeepsNoInput) {
  Random random;
  const Tensor weight = random.Normal({4, 4});
  const Tensor x = random.Normal({3, 4}).set_requires_grad(true);
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> input;
  const auto block = [&](const Tensor& y) {
    const Tensor doubled = y * 2;
    input = doubled.storage().getWeakStorageImpl();
    return DenseProduct(doubled, weight, {});
  };
  const auto kept = [&](const Tensor&) { return input && !input->expired(); };
  EXPECT_FALSE(kept(block(x)));
  weight.set_requires_grad(true);
  EXPECT_TRUE(kept(block(x)));
  EXPECT_FALSE(kept(Recomputed(block, x)));
}

TEST(SaversTest, ABf16TableSumsAFrequentIdsGradientsInFull) {
  const Tensor table =
      Random().Normal({3, 2}).to(at::kBFloat16).set_requires_grad(true);
  DenseLookup(table, Longs({2, 0, 2}).repeat(1024)).sum().backward();
  EXPECT_TRUE(
      table.grad().select(1, 0).to(at::kLong).equal(Longs({1024, 0, 2048})));
}

TEST(SaversTest, NanEndsEachByNameAtItsStep) {
  for (const v1::Plan& plan : SaverPlans(kShortRun, /*sparse=*/true)) {
    SCOPED_TRACE(plan.spec().DebugString());
    v1::Plan often = plan;
    often.mutable_spec()->mutable_training()->set_eval_every_steps(1);
    MemoryMeter meter;
    const auto engine = MakeCpuEngine(TaskRecipe(often), meter);
    // Step 4 takes an SVD, and step 6 draws an optimal subspace.
    const int64_t step = plan.spec().method().has_galore() ? 4 : 6;
    const auto poison = [&](const v1::Event& event) {
      if (event.evaluation().step() != step - 1) return;
      for (const Parameter& parameter : engine->learner().parameters().all()) {
        if (parameter.role != Role::kGate) parameter.value.detach().fill_(NAN);
      }
    };
    RecordingHost host(poison);
    JobState state;
    EXPECT_THAT(
        RunTrainingLoop(SmallCorpus(21, 4, plan), *engine, state, host),
        FailsWith(absl::StrCat("training loss is not finite at step ", step)));
  }
}

}  // namespace
}  // namespace rankfold
