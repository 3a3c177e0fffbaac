#include "core/methods/comera/method.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using testing::ElementsAre;

std::vector<v1::Stage> Stages(const History& history) {
  std::vector<v1::Stage> stages;
  for (const v1::Event& event : history.events) {
    if (event.has_stage_change()) {
      stages.push_back(event.stage_change().stage());
    }
  }
  return stages;
}

int64_t Entries(const NamedTensors& tensors) {
  int64_t entries = 0;
  for (const auto& [name, tensor] : tensors) entries += tensor.numel();
  return entries;
}

v1::Plan ComeraPlan(std::string_view settings, int steps) {
  return SmallPlan(
      absl::StrCat("method { comera { embedding_rate_scale: 3 max_rank: 6 ",
                   settings, " } } optimizer { learning_rate: 0.003 } ",
                   "training { batch_size: 16 max_steps: ", steps, " }"));
}

TEST(ComeraTest, TheBranchFollowsTheReleasedRule) {
  const auto takes_size = [](double loss) {
    return TakesSizeBranch(at::tensor({loss}), at::tensor({0.8}),
                           at::tensor({1000.0}), at::tensor({500.0}))
        .item<bool>();
  };
  EXPECT_TRUE(takes_size(1.0));
  EXPECT_FALSE(takes_size(2.0));
}

TEST(ComeraTest, EachStageAndBranchHasItsWeights) {
  const v1::Plan plan = ComeraPlan("rank_control: RANK_CONTROL_PAPER", 100);
  Parameters parameters(1);
  const ModelGraph graph = GraphOf(plan);
  Comera method({plan, graph, parameters, FusedKernels()});
  parameters.Pack();
  // The weights of the loss and the size, once the average has reached `loss`.
  const auto settle = [&](float loss) {
    UpdateTerms terms;
    for (int i = 0; i < 200; ++i) terms = method.Terms(at::tensor({loss})[0]);
    return std::pair(
        terms.loss_weight.item<double>(),
        terms.groups[Role::kGate].penalties.pull.sum().item<double>());
  };
  const EventSink ignore = [](const v1::Event&) {};
  method.BetweenSteps(0, ignore);
  const auto [early_loss, early_size] = settle(0.8);
  const double unit = early_size / 0.005;
  EXPECT_EQ(early_loss, 1);
  method.BetweenSteps(50, ignore);
  EXPECT_NEAR(settle(1.0).first, 0.1, 1e-6);
  EXPECT_NEAR(settle(1.0).second / unit, 1.01, 1e-5);
  EXPECT_NEAR(settle(2.0).first, 1.1, 1e-6);
  EXPECT_NEAR(settle(2.0).second / unit, 0.01, 1e-5);
  method.BetweenSteps(100, ignore);
  EXPECT_EQ(settle(1.0), std::pair(1.0, 0.0));
}

TEST(ComeraTest, RecoversTheRanksOfATensorTrain) {
  const auto plan_with = [](std::string_view ranks) {
    return FromText<v1::Plan>(absl::StrCat(R"(
        total_steps: 2500
        spec {
          method { comera { min_rank: 1 target_ratio: 1 size_penalty: 0.05
                            gate_learning_rate: 0.01 } }
          optimizer { kind: KIND_ADAMW learning_rate: 0.01 beta1: 0.9
                      beta2: 0.999 epsilon: 1e-8 }
        }
        layers { name: "w" format: FORMAT_TT rows: 16 columns: 16
                 row_modes: [4, 4] column_modes: [4, 4] ranks: )",
                                           ranks, "}"));
  };
  const auto matrix = [](Method& method, const Linear& linear) {
    method.BeforeForward();
    const LowRank factors = linear.Factors();
    return factors.a.mm(factors.b);
  };
  for (const int seed : {1, 2, 3}) {
    const v1::Plan true_plan = plan_with("[2, 2, 2]");
    Parameters true_parameters(100 + seed);
    const ModelGraph graph{};
    Comera truth({true_plan, graph, true_parameters, FusedKernels()}, 1);
    Tensor target = matrix(truth, *truth.MakeLinear(true_plan.layers(0)));
    target = target / target.square().mean().sqrt();

    const v1::Plan plan = plan_with("[4, 6, 4]");
    Parameters parameters(seed);
    Comera method({plan, graph, parameters, FusedKernels()}, 1);
    const auto linear = method.MakeLinear(plan.layers(0));
    // So long a schedule keeps the rate constant.
    Optimizer adam(plan.spec().optimizer(), 1'000'000'000, parameters,
                   FusedKernels());
    Tensor loss;
    for (int step = 1; step <= plan.total_steps(); ++step) {
      loss = (matrix(method, *linear) - target).square().mean();
      loss.backward();
      adam.Begin();
      adam.Update(method.Terms(loss.detach()));
      method.AfterUpdate();
      method.BetweenSteps(step, [](const v1::Event&) {});
    }
    EXPECT_THAT(method.Ranks().at("w"), ElementsAre(2, 2, 2)) << seed;
    EXPECT_LT(loss.item<double>(), 1e-3) << seed;
  }
}

TEST(ComeraTest, ReachesARatioAndStillLearns) {
  const v1::Plan plan = ComeraPlan("target_ratio: 0.4", 1000);
  const Corpus corpus = SmallCorpus(5000, 37);
  Learner learner(TaskRecipe(plan), FusedKernels());
  const History history = TrainSmall(plan, corpus, learner);
  EXPECT_THAT(Stages(history), ElementsAre(v1::STAGE_EARLY, v1::STAGE_LATE,
                                           v1::STAGE_FINE_TUNE));
  EXPECT_TRUE(learner.method().TargetMet());

  int64_t size = plan.size().core_parameters() + 1;
  int64_t target = 0;
  for (const v1::Event& event : history.events) {
    if (event.has_ranks()) {
      EXPECT_LT(event.ranks().size().core_parameters(), size);
      size = event.ranks().size().core_parameters();
    } else if (event.stage_change().stage() == v1::STAGE_LATE) {
      target = event.stage_change().target_core_parameters();
      EXPECT_EQ(target, size * 4 / 10);
    }
  }
  EXPECT_LE(size, target);
  EXPECT_GT(size, target * 9 / 10);
  EXPECT_EQ(Entries(learner.method().Export()),
            MeasureModel(plan, learner.method().Ranks()).parameters());

  const v1::Evaluation evaluation = Evaluate(learner.network(), corpus);
  EXPECT_EQ(evaluation.rows(), 37);
  EXPECT_GT(evaluation.accuracy(), 0.9);
}

TEST(ComeraTest, RunsOfAnyLengthReachTheirTarget) {
  const Corpus corpus = SmallCorpus(100, 3);
  const int64_t bytes = ComeraPlan("", 1).size().model_bytes() - 9001;
  for (const int steps : {1, 2, 7, 40}) {
    for (const std::string& target :
         {absl::StrCat("target_bytes: ", bytes),
          std::string("target_ratio: 0.2 late_fraction: 1"),
          std::string("target_ratio: 0.04 min_rank: 0")}) {
      SCOPED_TRACE(absl::StrCat(target, " in ", steps));
      const v1::Plan plan = ComeraPlan(target, steps);
      Learner learner(TaskRecipe(plan), FusedKernels());
      TrainSmall(plan, corpus, learner);
      EXPECT_TRUE(learner.method().TargetMet());
      EXPECT_LE(MeasureModel(plan, learner.method().Ranks()).model_bytes(),
                bytes);
      EXPECT_TRUE(std::isfinite(Evaluate(learner.network(), corpus).loss()));
    }
  }
}

TEST(ComeraTest, AnImpossibleTargetIsReportedAsMissed) {
  const v1::Plan plan = ComeraPlan("target_ratio: 0.001", 10);
  EXPECT_THAT(plan.warnings(),
              ElementsAre(testing::HasSubstr("cannot be met")));
  Learner learner(TaskRecipe(plan), FusedKernels());
  const History history = TrainSmall(plan, SmallCorpus(100, 3), learner);
  EXPECT_TRUE(std::ranges::any_of(history.events, [](const v1::Event& event) {
    return event.notice().message().ends_with("Raise the target.");
  }));
  EXPECT_FALSE(learner.method().TargetMet());
  for (const auto& [name, ranks] : learner.method().Ranks()) {
    EXPECT_THAT(ranks, testing::Each(1));
  }
}

TEST(ComeraTest, ARatioOfOneHasNoLateStage) {
  const v1::Plan plan = ComeraPlan("target_ratio: 1", 10);
  Learner learner(TaskRecipe(plan), FusedKernels());
  EXPECT_THAT(Stages(TrainSmall(plan, SmallCorpus(100, 3), learner)),
              ElementsAre(v1::STAGE_EARLY));
  EXPECT_TRUE(learner.method().TargetMet());
}

}  // namespace
}  // namespace rankfold
