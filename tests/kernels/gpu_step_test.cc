// Whole steps on the GPU's kernels, which run on the host here.

#include <ATen/ops/tensor.h>

#include <string>
#include <vector>

#include "core/methods/comera/rank_control.h"
#include "gmock/gmock.h"
#include "tests/kernels/host_kernels.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

constexpr char kEncoder[] =
    "model { width: 24 heads: 2 feed_forward: 40 } data { max_length: 24 } ";
constexpr char kLlama[] =
    "task: TASK_CAUSAL_LM model { blocks: 2 width: 24 heads: 2 "
    "key_value_heads: 1 feed_forward: 40 dropout: 0.1 tie_embeddings: false } "
    "data { max_length: 24 } ";

v1::Plan PlanWith(const char* model, std::string_view rest) {
  return Must(PlanOf(absl::StrCat(model, rest), kSmallVocabulary));
}

// Each group's gradient, for one batch in so many passes.
NamedTensors GradientsOf(const v1::Plan& plan, const Kernels& kernels) {
  const Corpus corpus = SmallCorpus(4, 0, plan);
  Network network(plan, kernels);
  network.parameters().Pack();
  const std::vector<Batch> passes = PassesOf(plan, corpus, corpus.train, 0);
  network.method().Differentiate(passes.size(), [&](size_t pass) {
    return kernels.CrossEntropy(
        network.model().Forward(passes[pass], /*training=*/true),
        passes[pass][field::kLabels]);
  });
  NamedTensors gradients;
  for (const ParameterGroup& group : network.parameters().groups()) {
    gradients[std::string(RoleName(group.role))] = Widened(group.gradients);
  }
  return gradients;
}

TEST(GpuStepTest, GradientsReachTheBuffersInEveryFormat) {
  struct Case {
    const char* rest;
    bool bf16;
    SavedAs saved;
    double tolerance;
  };
  for (const char* model : {kEncoder, kLlama}) {
    for (const Case& c : std::vector<Case>{
             {"", false, SavedAs::kFp32, 1e-3},
             {"training { micro_batch_size: 2 recompute: true }", false,
              SavedAs::kFp32, 1e-3},
             {"", false, SavedAs::kBf16, 0.02},
             {"", false, SavedAs::kFp8, 0.1},
             {"precision: PRECISION_BF16_MIXED training { micro_batch_size: 2 "
              "}",
              true, SavedAs::kBf16, 0.05},
             {"precision: PRECISION_COLLAGE_PLUS", true, SavedAs::kFp32, 0.05},
             {"precision: PRECISION_COLLAGE_PLUS", true, SavedAs::kFp8, 0.1}}) {
      SCOPED_TRACE(
          absl::StrCat(model, c.rest, " saved as ", static_cast<int>(c.saved)));
      const v1::Plan plan = PlanWith(
          model,
          absl::StrCat("method { comera { max_rank: 5 order: 2 } } ", c.rest));
      const NamedTensors expected = GradientsOf(plan, ReferenceKernels());
      const auto kernels =
          MakeGpuKernels({nullptr, 2}, {c.bf16, true, c.saved});
      const int64_t before = host_cuda::CurrentSettings().products;
      for (const auto& [name, actual] : GradientsOf(plan, *kernels)) {
        const Tensor& wanted = expected.at(name);
        const auto error =
            ((actual - wanted).norm() / wanted.norm()).item<double>();
        EXPECT_LT(error, c.tolerance) << name;
        // Otherwise the format was not used.
        if (c.saved == SavedAs::kFp8 && name == "gates") {
          EXPECT_GT(error, 1e-3);
        }
      }
      EXPECT_GT(host_cuda::CurrentSettings().products - before, 3000);
    }
  }
}

// The blocks are LibTorch's on both sides, so only the update differs.
TEST(GpuStepTest, ThePapersRuleTakesTheSameCourse) {
  const v1::Plan plan = PlanWith(
      kEncoder,
      "method { comera { max_rank: 8 order: 2 gate_learning_rate: 0.07 "
      "target_ratio: 0.5 } } optimizer { max_gradient_norm: 0.1 } "
      "training { batch_size: 4 max_steps: 30 }");
  const Corpus corpus = SmallCorpus(16, 0, plan);
  const auto gpu = HostKernels(/*bf16=*/false);
  const auto train = [&](const Kernels* optimizer) {
    Learner learner(TaskRecipe(plan), LibraryKernels({.seeded_dropout = true,
                                                      .optimizer = optimizer}));
    // Among equal gates, either may be the one that is kept.
    const Tensor gates = Named(learner, "gates").value.detach();
    gates.mul_(1 + Random().Normal(gates.sizes(), 0.05));
    const History history = TrainSmall(plan, corpus, learner);
    EXPECT_TRUE(learner.TargetMet());
    v1::Progress progress;
    learner.Describe(progress);
    return std::tuple(at::tensor(history.losses), learner.method().Ranks(),
                      CopyOf(learner, "gates"), progress.gradient_norm());
  };
  const auto [losses, ranks, gates, norm] = train(gpu.get());
  const auto [wanted_losses, wanted_ranks, wanted_gates, wanted_norm] =
      train(nullptr);
  EXPECT_TRUE(Close(losses, wanted_losses, 1e-3));
  EXPECT_EQ(ranks, wanted_ranks);
  EXPECT_TRUE(Close(gates, wanted_gates, 1e-3));
  EXPECT_NEAR(norm, wanted_norm, 1e-2 * wanted_norm);
}

TEST(GpuStepTest, PruningMatchesTheOperatorsAtEveryFloorAndLeastRank) {
  const v1::Plan plan =
      PlanWith(kEncoder, "method { comera { max_rank: 4 order: 2 } }");
  const auto gpu = HostKernels(/*bf16=*/false);
  for (const int min_rank : {0, 1, 3}) {
    for (const double share : {0.0, 0.5, 0.9, 1.0}) {
      const auto prune = [&](const Kernels& kernels) {
        Parameters parameters(1);
        TensorTrains trains({plan.layers().begin(), plan.layers().end()},
                            parameters, kernels);
        trains.gates().copy_(Random().Normal(trains.gates().sizes(), 0.02));
        RankControl control(trains, min_rank);
        control.Prune(control.Size() * share);
        return std::pair(trains.live(), trains.gates());
      };
      const auto [live, gates] = prune(*gpu);
      const auto [wanted_live, wanted_gates] = prune(ReferenceKernels());
      EXPECT_TRUE(live.equal(wanted_live)) << min_rank << " " << share;
      EXPECT_TRUE(Close(gates, wanted_gates, 1e-6));
    }
  }
}

TEST(GpuStepTest, ClippingTakesAnyNumberOfBuffers) {
  const auto gpu = HostKernels(/*bf16=*/false);
  Random random;
  std::vector<Tensor> gradients;
  double squares = 0;
  for (int i = 0; i < 40; ++i) {
    gradients.push_back(random.Normal({i == 7 ? 20001 : i})
                            .to(i % 2 == 0 ? at::kFloat : at::kBFloat16));
    squares += gradients.back().to(at::kDouble).square().sum().item<double>();
  }
  const Tensor norm = at::tensor(0.0F);
  for (const double most : {1.0, 1e6}) {
    const auto scale = gpu->optimizer_kernels()
                           ->ClipScale(gradients, most, norm)
                           .item<double>();
    EXPECT_NEAR(norm.item<double>() / std::sqrt(squares), 1, 1e-5);
    EXPECT_NEAR(scale / std::min(1.0, most / std::sqrt(squares)), 1, 1e-5);
  }
}

// The report's arithmetic is what the launches say of themselves.
TEST(GpuStepTest, ALaunchStatesTheProductsThatItRuns) {
  constexpr int64_t kTokens = 128;
  constexpr int64_t kWidth = 128;
  // Those of an mma.sync.
  constexpr int64_t kFlops = int64_t{2} * 16 * 8 * 16;
  Random random;
  const auto layer = [&] {
    return LowRank{random.Normal({kWidth, 30}), random.Normal({30, kWidth}),
                   random.Normal({kWidth})};
  };
  const Norm norm{random.Normal({kWidth}), random.Normal({kWidth}), 1e-5};
  const auto run = [&](std::vector<fused::cuda::LaunchRecord>* dry_run,
                       bool attends) {
    const auto kernels =
        MakeGpuKernels({nullptr, 1, dry_run}, {true, true, SavedAs::kBf16});
    const Tensor x = random.Normal({kTokens, kWidth}).set_requires_grad(true);
    (attends
         ? kernels->AttentionSublayer(x, {layer(), layer(), layer(), layer()},
                                      norm, {Longs({0, kTokens}), 2}, {}, {})
         : kernels->FeedForwardSublayer(x, layer(), layer(), norm, {}))
        .sum()
        .backward();
  };
  for (const bool attends : {false, true}) {
    std::vector<fused::cuda::LaunchRecord> launches;
    run(&launches, attends);
    int64_t stated = 0;
    for (const auto& launch : launches) stated += launch.cost.flops;
    const int64_t before = host_cuda::CurrentSettings().products;
    run(nullptr, attends);
    const int64_t counted =
        (host_cuda::CurrentSettings().products - before) * kFlops;
    // Sums of rows and second parts are not stated.
    EXPECT_GE(counted, stated);
    EXPECT_LE(counted, stated * 115 / 100);
  }
}

}  // namespace
}  // namespace rankfold
