// GaLore, LTE, LoRA and AdaLomo.

#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_matrix_rank.h>
#include <ATen/ops/linalg_svdvals.h>

#include <cmath>
#include <string>
#include <vector>

#include "core/methods/common/folding.h"
#include "core/methods/common/samplers.h"
#include "core/methods/galore/method.h"
#include "core/optim/adalomo.h"
#include "core/train/memory_meter.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

// 53 by 36, and 36 by 53.
constexpr char kTall[] = "model.layers.0.mlp.up_proj.weight";
constexpr char kWide[] = "model.layers.0.mlp.down_proj.weight";
constexpr char kShortRun[] = " training { batch_size: 8 max_steps: 8 } ";

struct Job {
  explicit Job(const std::string& rest) : plan(SmallLlama(rest + kShortRun)) {}

  History Train(int64_t begin = 0, int64_t end = 8) {
    return TrainSmall(plan, corpus, learner, begin, end);
  }
  Tensor Buffer(const std::string& name) {
    return learner.parameters().buffers().at(name).clone();
  }
  FoldingMethod& Folding() {
    return dynamic_cast<FoldingMethod&>(learner.method());
  }

  v1::Plan plan;
  Corpus corpus = SmallCorpus(16, 0, plan);
  Learner learner{TaskRecipe(plan), FusedKernels()};
};

TEST(GaloreTest, EachUpdateHasALowRankInABasisThatChangesOnSchedule) {
  for (const std::string name : {kTall, kWide}) {
    Job job("method { galore { rank: 5 refresh_every_steps: 3 } }");
    for (int step = 0; step < 8; ++step) {
      const Tensor before = CopyOf(job.learner, name);
      const Tensor old_basis = job.Buffer(name + ".basis");
      job.Train(step, step + 1);
      const Tensor basis = job.Buffer(name + ".basis");
      EXPECT_TRUE(Close(basis.t().mm(basis), at::eye(5), 1e-5));
      EXPECT_EQ(basis.equal(old_basis), step % 3 != 0);
      EXPECT_EQ(at::linalg_matrix_rank(CopyOf(job.learner, name) - before, 1e-6)
                    .item<int64_t>(),
                5);
    }
    int64_t entries = 0;
    for (const auto& [key, buffer] : job.learner.parameters().buffers()) {
      if (key.starts_with(name)) entries += buffer.numel();
    }
    EXPECT_EQ(entries, 5 * 36 + 2 * 5 * 53);
  }
}

TEST(GaloreTest, AProjectionLosesOnlyTheTrailingSingularValues) {
  Random random;
  const Tensor gradient = random.Normal({40, 40}).mm(
      random.Normal({40, 1}, 2).exp() * random.Normal({40, 70}));
  const Tensor tail = at::linalg_svdvals(gradient).slice(0, 5).square().sum();
  for (const auto& [svd, tolerance] :
       {std::pair(v1::GaloreSpec::SVD_THIN, 1e-4),
        {v1::GaloreSpec::SVD_RANDOMISED, 1e-2}}) {
    const Tensor basis =
        LeadingVectors(gradient, 5, svd, GeneratorFor(1, 0, 0));
    EXPECT_TRUE(
        Close((gradient - basis.mm(basis.t().mm(gradient))).square().sum(),
              tail, tolerance));
    for (const double factor : {0.0, std::nan(""), HUGE_VAL, 1e30}) {
      const Tensor any =
          LeadingVectors(gradient * factor, 5, svd, GeneratorFor(1, 0, 0));
      EXPECT_TRUE(Close(any.t().mm(any), at::eye(5), 1e-5)) << factor;
    }
  }
}

TEST(GaloreTest, AtFullRankItsSgdIsDenseSgdButItsAdamIsNot) {
  for (const std::string kind : {"SGD", "ADAMW"}) {
    const std::string optimizer =
        "optimizer { weight_decay: 0.01 kind: KIND_" + kind + " }";
    Job dense("method { dense {} }" + optimizer);
    Job galore(
        "method { galore { rank: 99 scale: 1 refresh_every_steps: 3 } }" +
        optimizer);
    const Tensor start = CopyOf(dense.learner, kWide);
    dense.Train();
    galore.Train();
    EXPECT_EQ(
        static_cast<bool>(Close(CopyOf(galore.learner, kWide) - start,
                                CopyOf(dense.learner, kWide) - start, 1e-2)),
        kind == "SGD");
  }
}

TEST(GaloreTest, UpdatingInsideTheBackwardPassChangesOnlyTheMemory) {
  Job after("method { galore { rank: 5 } } optimizer { max_gradient_norm: 0 }");
  Job inside("method { galore { rank: 5 update_in_backward: true } }");
  EXPECT_TRUE(Close(at::tensor(inside.Train().losses),
                    at::tensor(after.Train().losses), 1e-5));
  EXPECT_FALSE(Named(inside.learner, kWide).value.grad().defined());
}

TEST(GaloreTest, TheSvdOfALongMatrixFormsNoSquareOfItsLongSide) {
  for (const auto& [inputs, outputs] : {std::pair(16, 20000), {20000, 16}}) {
    const v1::Plan plan = SmallLlama("method { galore { rank: 4 } }");
    v1::LayerPlan shape;
    shape.set_rows(inputs);
    shape.set_columns(outputs);
    shape.set_update_rank(4);
    Parameters parameters(1);
    const ModelGraph graph = GraphOf(plan);
    const auto method = MakeGalore({plan, graph, parameters, FusedKernels()});
    const auto layer = method->MakeLinear(shape);
    Optimizer optimizer(plan.spec().optimizer(), 10, parameters,
                        FusedKernels());
    method->Join(optimizer);
    method->BetweenSteps(0, {});
    MemoryMeter().Peak();
    MemoryMeter meter;
    optimizer.Begin();
    method->Differentiate(1, [&](size_t) {
      return layer->Apply(Random().Normal({8, inputs})).square().mean();
    });
    optimizer.Update({});
    EXPECT_LT(meter.Peak().value_or(1 << 30), 100 << 20);
    v1::Progress progress;
    method->Describe(progress);
    EXPECT_GT(progress.subspace().captured_ratio(), 0.5);
  }
}

// What each head adds to the first layer's matrix.
std::vector<Tensor> HeadChanges(Job& job, size_t heads) {
  std::vector<Tensor> changes;
  job.Folding().Differentiate(heads, [&](size_t) {
    const auto [up, down] = job.Folding().InPass(0);
    changes.push_back(up.mm(down).detach());
    return up.sum() * 0;
  });
  return changes;
}

TEST(LteTest, AMergeTakesTheMeanOfTheHeadsAndLeavesThemEqual) {
  const std::string first = "model.layers.0.self_attn.q_proj.weight";
  Job job("method { lte { rank: 3 heads: 4 merge_every_steps: 2 } }");
  const auto expect_plain = [&] {
    for (const Tensor& change : HeadChanges(job, 4)) {
      EXPECT_LT(change.abs().max().item<double>(), 1e-8);
    }
  };
  expect_plain();
  job.Train(0, 5);
  const std::vector<Tensor> changes = HeadChanges(job, 4);
  EXPECT_FALSE(Close(changes[0], changes[1], 0.1));
  const Tensor before = CopyOf(job.learner, first);
  job.Folding().Fold();
  const Tensor merged = CopyOf(job.learner, first);
  EXPECT_TRUE(Close(merged - before, at::stack(changes).mean(0), 1e-3));
  expect_plain();
  job.Folding().Fold();
  EXPECT_TRUE(CopyOf(job.learner, first).equal(merged));
}

TEST(LteTest, WithOneHeadItIsLora) {
  Job lte("method { lte { rank: 3 alpha: 5 heads: 1 merge_every_steps: 2 } }");
  Job lora("method { lora { rank: 3 alpha: 5 } }");
  const Tensor start = CopyOf(lora.learner, kTall);
  EXPECT_TRUE(Close(at::tensor(lte.Train().losses),
                    at::tensor(lora.Train().losses), 1e-5));
  const Tensor change = CopyOf(lora.learner, kTall) - start;
  EXPECT_TRUE(Close(CopyOf(lte.learner, kTall) - start, change, 1e-3));
  EXPECT_EQ(at::linalg_matrix_rank(change, 1e-6).item<int64_t>(), 3);
}

TEST(LteTest, AHeadFollowsItsOwnDataAlone) {
  const auto step = [](size_t others) {
    Job job(
        "method { lte { rank: 3 heads: 2 } } optimizer { kind: KIND_SGD "
        "max_gradient_norm: 0 }");
    std::vector<Example> rows(job.corpus.train.begin(),
                              job.corpus.train.begin() + 4);
    std::ranges::copy(job.corpus.train.subspan(4, others),
                      std::back_inserter(rows));
    job.learner.Step(PassesOf(job.plan, job.corpus, rows, 0));
    return std::pair(
        CopyOf(job.learner, "model.layers.0.mlp.up_proj.heads.0.up"),
        CopyOf(job.learner, "model.layers.0.mlp.up_proj.heads.1.up"));
  };
  const auto [own, other] = step(4);
  EXPECT_GT(own.abs().max().item<double>(), 0);
  for (const size_t others : {0, 2}) {
    EXPECT_TRUE(Close(step(others).first, own, 1e-5));
    EXPECT_FALSE(Close(step(others).second, other, 0.1));
  }
}

TEST(AdaLomoTest, FollowsItsFormula) {
  Random random;
  Parameters parameters(1);
  const Parameter& matrix = parameters.AddNormal("m", Role::kMatrix, {5, 7}, 2);
  const Parameter& vector = parameters.AddConstant("v", 5, 0);
  const OwnRule of_matrix = MakeAdaLomo(matrix, 0.1, parameters);
  const OwnRule of_vector = MakeAdaLomo(vector, 0, parameters);
  const auto size = [](const Tensor& x) {
    return x.square().mean().sqrt().item<double>();
  };
  Tensor w = matrix.value.to(at::kDouble);
  Tensor b = vector.value.to(at::kDouble);
  Tensor squares = w * 0;
  for (const float step : {1.0F, 2.0F, 3.0F}) {
    const Tensor g = random.Normal({5, 7}, step);
    const Controls now{at::tensor({0.05F})[0], at::tensor({step})[0]};
    of_matrix(g.clone(), now);
    of_vector(g.select(1, 0).clone(), now);
    squares += (g.square() - squares) * std::pow(step, -0.8);
    const Tensor u =
        g / (squares.mean(1).outer(squares.mean(0)) / squares.mean()).sqrt();
    const Tensor v = (g / squares.sqrt()).select(1, 0);
    w = w - 0.05 * size(w) * (u / std::max(1.0, size(u)) + 0.1 * w);
    b = b - 0.05 * std::max(1e-3, size(b)) * v / std::max(1.0, size(v));
    EXPECT_TRUE(Close(matrix.value, w, 1e-5));
    EXPECT_TRUE(Close(vector.value, b, 1e-5));
  }
}

}  // namespace
}  // namespace rankfold
