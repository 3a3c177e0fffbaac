#include "core/train/learner.h"

#include "common/mapped_file.h"
#include "core/tasks/click_prediction/roc_curve.h"
#include "core/train/memory_meter.h"
#include "core/train/pace.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

// Fused blocks, ranks above a head's width, dense and TT layers mixed, and
// dense.
constexpr std::array kMethods = {
    "method { comera { max_rank: 6 target_ratio: 1 } }",
    "method { comera { max_rank: 14 target_ratio: 1 order: 1 } }",
    "method { comera { max_rank: 20 target_ratio: 1 order: 1 } }",
    "method { comera { max_rank: 6 target_ratio: 1 "
    "layers: ['!*.query', '!*.0.intermediate.*', '!*.1.output.*'] } }",
    "method { dense {} }"};

constexpr char kShortRun[] = " training { batch_size: 8 max_steps: 12 }";

Tensor Weights(Learner& learner) {
  std::vector<Tensor> all;
  for (const auto& group : learner.parameters().groups()) {
    all.push_back(group.values);
  }
  return at::cat(all);
}

TEST(LearnerTest, FusedAndReferenceKernelsTrainAlike) {
  const Corpus corpus = SmallCorpus(50, 5);
  for (const char* method : kMethods) {
    const v1::Plan plan = SmallPlan(absl::StrCat(method, kShortRun));
    Learner fused(TaskRecipe(plan), FusedKernels());
    Learner reference(TaskRecipe(plan), ReferenceKernels());
    EXPECT_TRUE(Close(at::tensor(TrainSmall(plan, corpus, fused).losses),
                      at::tensor(TrainSmall(plan, corpus, reference).losses),
                      1e-4))
        << method;
  }
}

TEST(LearnerTest, ASeedDecidesTheWeightsBitForBit) {
  const Corpus corpus = SmallCorpus(50, 5);
  const auto train = [&](int seed) {
    v1::Plan plan =
        SmallPlan(absl::StrCat("method { comera { max_rank: 6 } }", kShortRun));
    plan.mutable_spec()->mutable_training()->set_seed(seed);
    Learner learner(TaskRecipe(plan), FusedKernels());
    TrainSmall(plan, corpus, learner);
    return Weights(learner);
  };
  EXPECT_TRUE(train(7).equal(train(7)));
  EXPECT_FALSE(train(7).equal(train(8)));
}

TEST(LearnerTest, PaddingAndRowOrderChangeNothingEvenWithDropout) {
  const Corpus corpus = SmallCorpus(6, 0);
  std::vector<Example> reversed(corpus.train.rbegin(), corpus.train.rend());
  for (const char* method : kMethods) {
    const v1::Plan plan = SmallPlan(absl::StrCat(method, kShortRun), 0.3);
    Learner plain(TaskRecipe(plan), FusedKernels());
    Learner padded(TaskRecipe(plan), FusedKernels());
    for (int step = 0; step < 3; ++step) {
      PackedBatch other = Pack(corpus, reversed, 1, step);
      other.PadTo(9, 128);
      EXPECT_TRUE(Close(
          padded.Step(Batch::From(other)),
          plain.Step(Batch::From(Pack(corpus, corpus.train, 1, step))), 1e-5))
          << method;
    }
  }
}

TEST(LearnerTest,
     EveryModelLearnsAlikeOnFusedKernelsWithPaddingAndOnReferences) {
  for (const v1::Plan& plan :
       OtherSmallPlans("optimizer { learning_rate: 0.003 warmup_steps: 0 }")) {
    SCOPED_TRACE(plan.spec().DebugString());
    const Corpus corpus = SmallCorpus(6, 0, plan);
    const std::vector<Example> reversed(corpus.train.rbegin(),
                                        corpus.train.rend());
    Learner fused(TaskRecipe(plan), FusedKernels());
    Learner reference(TaskRecipe(plan), ReferenceKernels());
    std::vector<double> losses;
    for (int step = 0; step < 8; ++step) {
      PackedBatch padded = Pack(corpus, reversed, 1, 0);
      padded.PadTo(9, 128);
      const Tensor loss = fused.Step(Batch::From(padded));
      EXPECT_TRUE(Close(
          loss, reference.Step(Batch::From(Pack(corpus, corpus.train, 1, 0))),
          1e-3));
      losses.push_back(loss.item<double>());
    }
    EXPECT_LT(losses.back(), losses.front());
  }
}

TEST(RocCurveTest, CountsTiesAsHalfAndStaysCloseWhenItCoarsens) {
  RocCurve few;
  few.Add(-1, false);
  EXPECT_EQ(few.Area(), std::nullopt);
  for (const auto& [score, positive] :
       {std::pair(-2.0F, true), {0.0F, true}, {-0.0F, false}, {3.0F, true}}) {
    few.Add(score, positive);
  }
  EXPECT_EQ(few.Area(), 3.5 / 6);

  // Two unit normals, one apart.
  RocCurve many;
  const Tensor noise = Random().Normal({200'000});
  for (int i = 0; i < noise.numel(); ++i) {
    many.Add(noise.const_data_ptr<float>()[i] + static_cast<float>(i % 2),
             i % 2 == 1);
  }
  EXPECT_NEAR(many.Area().value_or(0), std::erfc(-0.5) / 2, 0.004);
}

TEST(LearnerTest, TheRateRisesThenFalls) {
  const v1::Plan plan = SmallPlan(
      "method { dense {} } optimizer { learning_rate: 0.008 warmup_steps: 2 } "
      "training { max_steps: 6 }");
  const Corpus corpus = SmallCorpus(4, 0);
  Learner learner(TaskRecipe(plan), FusedKernels());
  for (const double rate : {0.004, 0.008, 0.008, 0.006, 0.004, 0.002}) {
    const Tensor before = Weights(learner);
    learner.Step(Batch::From(Pack(corpus, corpus.train, 1, 0)));
    EXPECT_NEAR(learner.optimizer().learning_rate().item<double>(), rate, 1e-9);
    // Adam moves a weight with a steady gradient by its rate.
    EXPECT_NEAR((Weights(learner) - before).abs().max().item<double>(), rate,
                0.05 * rate);
  }
}

TEST(LearnerTest, ClippingScalesTheGradientToItsLimit) {
  const Corpus corpus = SmallCorpus(4, 0);
  const v1::Plan plan = SmallPlan(
      "method { dense {} } optimizer { max_gradient_norm: 0.001 beta1: 0 }");
  Learner learner(TaskRecipe(plan), FusedKernels());
  learner.Step(Batch::From(Pack(corpus, corpus.train, 1, 0)));
  double squares = 0;
  for (const ParameterGroup& group : learner.parameters().groups()) {
    squares += group.state[0].square().sum().item<double>();
  }
  EXPECT_NEAR(std::sqrt(squares), 0.001, 1e-7);
}

TEST(PaceTest, ReportsTheWindowAndTheMedianAfterWarmUp) {
  Pace pace;
  pace.Record(9, 1.0, 10, 100);
  pace.Record(7, 0.5, 6, 60);
  EXPECT_EQ(pace.MedianStepSeconds(), std::nullopt);
  auto progress = FromText<v1::Progress>("step: 2 total_steps: 5");
  pace.Report(progress);
  EXPECT_EQ(progress.loss(), 0.75);
  EXPECT_EQ(progress.rows_per_second(), 1);
  EXPECT_EQ(progress.tokens_per_second(), 10);
  EXPECT_EQ(progress.remaining_seconds(), 24);
  for (const double seconds : {3, 1, 50}) pace.Record(seconds, 0, 1, 1);
  EXPECT_EQ(pace.MedianStepSeconds(), 3);
  for (int step = 0; step < 100'000; ++step) pace.Record(step, 0, 1, 1);
  EXPECT_NEAR(pace.MedianStepSeconds().value_or(0), 50'000, 100);
}

TEST(MemoryMeterTest, CountsFreedMemoryButNotFilePagesThatHaveGone) {
  constexpr int64_t kBytes = 64 << 20;
  const Folder folder;
  const std::filesystem::path path =
      folder.Write("large", std::string(kBytes, 'x'));
  // This reading forgets what earlier tests used.
  MemoryMeter().Peak();
  MemoryMeter meter;
  {
    const MappedFile file = Must(MappedFile::Open(path));
    EXPECT_EQ(std::ranges::count(file.bytes(), 'x'), kBytes);
    meter.Peak();
  }
  meter.Peak();
  EXPECT_LT(meter.Peak(), kBytes / 4);
  EXPECT_EQ(Must(ReadFile(path, kBytes)).size(), kBytes);
  EXPECT_GT(meter.Peak(), kBytes * 3 / 4);
}

}  // namespace
}  // namespace rankfold
