#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_matrix_rank.h>
#include <ATen/ops/linalg_qr.h>

#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "core/methods/common/decompose.h"
#include "core/methods/common/folding.h"
#include "core/methods/common/samplers.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

constexpr char kLayer[] = "model.layers.0.mlp.up_proj";
constexpr char kMatrix[] = "model.layers.0.mlp.up_proj.weight";
constexpr char kPlainSgd[] =
    " optimizer { kind: KIND_SGD learning_rate: 0.1 max_gradient_norm: 0 "
    "warmup_steps: 0 } training { batch_size: 8 max_steps: 6 }";

// V V^T for each of many draws.
Tensor Projectors(int count, const std::function<Tensor(at::Generator)>& draw) {
  const at::Generator generator = GeneratorFor(1, 0, 0);
  std::vector<Tensor> draws(count);
  for (Tensor& each : draws) each = draw(generator);
  const Tensor all = at::stack(draws);
  return all.bmm(all.mT());
}

double RelativeError(const Tensor& estimates, const Tensor& gradient) {
  return ((estimates - gradient).square().sum({1, 2}).mean() /
          gradient.square().sum())
      .item<double>();
}

TEST(SamplerTest, HaarAndCoordinateDrawsAreScaledProjections) {
  for (const auto sampler :
       {v1::SAMPLER_HAAR_STIEFEL, v1::SAMPLER_COORDINATE}) {
    for (int round = 0; round < 20; ++round) {
      const Tensor v =
          DrawSubspace(sampler, {10, 4, 0.6}, GeneratorFor(1, round, 0));
      const Tensor p = v.mm(v.t());
      EXPECT_TRUE(Close(v.t().mm(v), 1.5 * at::eye(4), 1e-5));
      EXPECT_TRUE(Close(p.mm(p), 1.5 * p, 1e-5));
    }
  }
}

TEST(SamplerTest, EachHasItsMeanAndItsError) {
  struct Case {
    v1::Sampler sampler;
    double scale, ipa, lr;
  };
  Random random;
  const Tensor gradient = random.Normal({2, 6});
  constexpr int kDraws = 40000;
  for (const auto& [sampler, scale, ipa, lr] :
       {Case{v1::SAMPLER_GAUSSIAN, 1, 3.5, 22},
        {v1::SAMPLER_GAUSSIAN, 0.4, 0.92, 3.88},
        {v1::SAMPLER_HAAR_STIEFEL, 1, 2, 17},
        {v1::SAMPLER_HAAR_STIEFEL, 0.4, 0.68, 3.08},
        {v1::SAMPLER_COORDINATE, 1, 2, 17},
        {v1::SAMPLER_COORDINATE, 0.4, 0.68, 3.08}}) {
    SCOPED_TRACE(absl::StrCat(sampler, " ", scale));
    const at::Generator generator = GeneratorFor(1, 0, 0);
    std::vector<Tensor> draws(kDraws);
    for (Tensor& v : draws) v = DrawSubspace(sampler, {6, 2, scale}, generator);
    const Tensor v = at::stack(draws);
    const Tensor p = v.bmm(v.mT());
    EXPECT_TRUE(Close(p.mean(0), scale * at::eye(6), 0.03));
    EXPECT_NEAR(RelativeError(gradient.matmul(p), gradient), ipa, 0.02 * ipa);
    const Tensor directions = random.Normal({kDraws, 2, 2}).bmm(v.mT());
    const Tensor slopes = (directions * gradient).sum({1, 2}, true);
    EXPECT_NEAR(RelativeError(slopes * directions, gradient), lr, 0.06 * lr);
  }
}

TEST(SamplerTest, TheOptimalOneHasTheLeastError) {
  const std::vector<double> spectrum = {1, 100, 1, 9, 4, 1};
  const std::vector<double> chances = OptimalProbabilities(spectrum, 3);
  EXPECT_THAT(chances, testing::Pointwise(testing::DoubleEq(),
                                          {0.25, 1.0, 0.25, 0.75, 0.5, 0.25}));
  EXPECT_DOUBLE_EQ(
      (at::tensor(spectrum) / at::tensor(chances)).sum().item<double>(), 132);
  std::vector<double> counts(6);
  for (int i = 0; i < 100; ++i) {
    const std::vector<int64_t> drawn =
        DrawSystematically(chances, 3, i / 100.0);
    EXPECT_EQ(drawn.size(), 3);
    for (const int64_t index : drawn) counts[index] += 0.01;
  }
  EXPECT_THAT(counts, testing::Pointwise(testing::DoubleNear(1e-9), chances));

  const Tensor turn = std::get<0>(at::linalg_qr(Random().Normal({6, 6})));
  const Tensor gradient =
      at::tensor(spectrum).to(at::kFloat).sqrt().unsqueeze(1) * turn;
  const auto draws = [&](double scale, double floor) {
    return Projectors(4000, [&](const at::Generator& generator) {
      return DrawOptimalSubspace(gradient.t().mm(gradient), {6, 3, scale},
                                 generator, floor);
    });
  };
  const Tensor haar = Projectors(4000, [](const at::Generator& generator) {
    return DrawSubspace(v1::SAMPLER_HAAR_STIEFEL, {6, 3}, generator);
  });
  EXPECT_NEAR(116 * RelativeError(gradient.matmul(draws(1, 0)), gradient), 16,
              0.3);
  EXPECT_NEAR(116 * RelativeError(gradient.matmul(haar), gradient), 116, 2);
  EXPECT_TRUE(Close(draws(0.4, 0.1).mean(0), 0.4 * at::eye(6), 0.07));
}

TEST(SamplerTest, TheOptimalOneCopesWithAGradientOfLowRankOrNone) {
  EXPECT_THAT(OptimalProbabilities(std::array{0.0, 4.0, -1e-9}, 2),
              testing::ElementsAre(0.5, 1, 0.5));
  for (const double entry : {0.0, std::nan("")}) {
    const Tensor v =
        DrawOptimalSubspace(at::eye(6) * entry, {6, 2}, GeneratorFor(1, 0, 0));
    EXPECT_TRUE(Close(v.t().mm(v), 3 * at::eye(2), 1e-5));
  }
}

TEST(SamplerTest, ADecompositionThatFailsIsTriedAgainInFp64) {
  const Tensor seen = DecomposeGradient(
      at::tensor({4e-20F, NAN, -2e-20F}), [](const Tensor& tame) {
        TORCH_CHECK_LINALG(tame.scalar_type() == at::kDouble, "no convergence");
        return tame;
      });
  EXPECT_TRUE(seen.equal(at::tensor({1.0, 0.0, -0.5})));
}

Tensor SubspaceOf(Learner& learner) {
  return learner.parameters()
      .buffers()
      .at(absl::StrCat(kLayer, ".subspace"))
      .clone();
}

TEST(IpaTest, ItsGradientIsTheDenseOneTimesTheSubspace) {
  const v1::Plan dense_plan = SmallLlama("method { dense {} }");
  const v1::Plan plan = SmallLlama("method { low_rank_ipa { rank: 5 } }");
  const Corpus corpus = SmallCorpus(8, 0, plan);
  const Batch batch = Batch::From(Pack(corpus, corpus.train, 1, 0));
  Learner dense(TaskRecipe(dense_plan), FusedKernels());
  Learner ipa(TaskRecipe(plan), FusedKernels());
  for (Learner* learner : {&dense, &ipa}) {
    FusedKernels()
        .CrossEntropy(learner->network().Forward(batch, true),
                      batch[field::kLabels])
        .backward();
  }
  EXPECT_TRUE(Close(Named(ipa, absl::StrCat(kLayer, ".up")).value.grad(),
                    Named(dense, kMatrix).value.grad().mm(SubspaceOf(ipa)),
                    1e-4));
  EXPECT_FALSE(Named(ipa, kMatrix).value.grad().defined());
}

TEST(IpaTest, AtFullRankItsSgdIsDenseSgd) {
  const v1::Plan dense_plan =
      SmallLlama(absl::StrCat("method { dense {} }", kPlainSgd));
  const Corpus corpus = SmallCorpus(16, 0, dense_plan);
  Learner dense(TaskRecipe(dense_plan), FusedKernels());
  const Tensor start = CopyOf(dense, kMatrix);
  TrainSmall(dense_plan, corpus, dense);
  for (const char* sampler : {"HAAR_STIEFEL", "COORDINATE", "OPTIMAL"}) {
    const v1::Plan plan =
        SmallLlama(absl::StrCat("method { low_rank_ipa { rank: 99 "
                                "redraw_every_steps: 4 sampler: SAMPLER_",
                                sampler, " } }", kPlainSgd));
    Learner ipa(TaskRecipe(plan), FusedKernels());
    TrainSmall(plan, corpus, ipa);
    EXPECT_TRUE(Close(CopyOf(ipa, kMatrix) - start,
                      CopyOf(dense, kMatrix) - start, 1e-3))
        << sampler;
  }
}

TEST(IpaTest, AFoldKeepsTheOutputsAddsALowRankAndStartsAfresh) {
  const v1::Plan plan = SmallLlama(
      "method { low_rank_ipa { rank: 5 } } training { batch_size: 8 }");
  const Corpus corpus = SmallCorpus(8, 0, plan);
  const Batch batch = Batch::From(Pack(corpus, corpus.train, 1, 0));
  Learner learner(TaskRecipe(plan), FusedKernels());
  const Tensor start = CopyOf(learner, kMatrix);
  const Tensor subspace = SubspaceOf(learner);
  TrainSmall(plan, corpus, learner, 0, 20);
  EXPECT_TRUE(CopyOf(learner, kMatrix).equal(start));
  const Tensor before = learner.network().Forward(batch, false).Form();
  dynamic_cast<FoldingMethod&>(learner.method()).Fold();
  EXPECT_TRUE(
      Close(learner.network().Forward(batch, false).Form(), before, 1e-5));
  EXPECT_EQ(at::linalg_matrix_rank(CopyOf(learner, kMatrix) - start, 1e-6)
                .item<int64_t>(),
            5);
  EXPECT_FALSE(SubspaceOf(learner).equal(subspace));
  // Adam's first step is as long as its rate.
  learner.Step(batch);
  EXPECT_TRUE(Close(CopyOf(learner, absl::StrCat(kLayer, ".up")).abs().max(),
                    learner.optimizer().learning_rate(), 1e-3));
}

TEST(IpaTest, TheOptimalSamplerFollowsTheGradient) {
  const auto captured = [](const char* sampler) {
    const v1::Plan plan = SmallLlama(absl::StrCat(
        "method { low_rank_ipa { rank: 9 redraw_every_steps: 1 sampler: ",
        sampler, " } } training { batch_size: 1 }"));
    // Its one row has three tokens, so the gradient has rank three.
    const Corpus corpus = SmallCorpus(1, 0, plan);
    Learner learner(TaskRecipe(plan), FusedKernels());
    TrainSmall(plan, corpus, learner, 0, 1);
    const Tensor basis = std::get<0>(at::linalg_qr(SubspaceOf(learner)));
    const v1::Plan dense_plan = SmallLlama("method { dense {} }");
    Learner dense(TaskRecipe(dense_plan), FusedKernels());
    const Batch batch = Batch::From(Pack(corpus, corpus.train, 1, 0));
    FusedKernels()
        .CrossEntropy(dense.network().Forward(batch, true),
                      batch[field::kLabels])
        .backward();
    const Tensor gradient = Named(dense, kMatrix).value.grad();
    return (gradient.mm(basis).norm() / gradient.norm()).item<double>();
  };
  EXPECT_GT(captured("SAMPLER_OPTIMAL"), 0.9);
  EXPECT_LT(captured("SAMPLER_HAAR_STIEFEL"), 0.7);
}

TEST(LowRankLrTest, TheSlopeOfAQuadraticLossIsExactAtAnySigma) {
  for (const double sigma : {0.01, 1.0}) {
    const v1::Plan plan = SmallLlama(absl::StrCat(
        "method { low_rank_lr { rank: 20 layers: '*.0.mlp.up_proj' sigma: ",
        sigma, " } }"));
    Learner learner(TaskRecipe(plan), FusedKernels());
    auto& method = dynamic_cast<FoldingMethod&>(learner.method());
    const Tensor target = Random().Normal({53, 36});
    std::vector<Tensor> changes;
    const auto slope = [&] {
      method.Differentiate(1, [&](size_t) {
        const auto [up, down] = method.InPass(0);
        changes.push_back(up / sigma);
        return (up.mm(down) - target).square().sum() / 2;
      });
      v1::Progress progress;
      method.Describe(progress);
      return progress.subspace().slope();
    }();
    const Tensor noise = changes[0];
    EXPECT_TRUE(changes[1].equal(-noise));
    EXPECT_NEAR(noise.mean().item<double>(), 0, 0.1);
    EXPECT_NEAR(noise.std().item<double>(), 1, 0.07);
    EXPECT_NEAR(
        slope,
        (-target * noise.mm(SubspaceOf(learner).t())).sum().item<double>(),
        0.02);
    EXPECT_TRUE(Close(method.Terms({}).groups[Role::kProbed].gradients,
                      slope * noise.flatten(), 1e-5));
  }
}

TEST(LowRankLrTest, ItHasNoGradientsAndAtRateZeroChangesNothing) {
  v1::Plan plan = SmallLlama(
      "method { low_rank_lr { redraw_every_steps: 2 } } training { batch_size: "
      "8 max_steps: 5 }");
  plan.mutable_spec()->mutable_optimizer()->set_learning_rate(0);
  Learner learner(TaskRecipe(plan), FusedKernels());
  const Tensor start = CopyOf(learner, kMatrix);
  TrainSmall(plan, SmallCorpus(8, 0, plan), learner);
  EXPECT_TRUE(CopyOf(learner, kMatrix).equal(start));
  for (const Parameter& parameter : learner.parameters().all()) {
    EXPECT_FALSE(parameter.value.grad().defined()) << parameter.name;
  }
}

}  // namespace
}  // namespace rankfold
