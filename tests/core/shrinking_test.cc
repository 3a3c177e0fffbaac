#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_cholesky.h>
#include <ATen/ops/linalg_svdvals.h>
#include <ATen/ops/zeros.h>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "core/assess/baselines.h"
#include "core/assess/warnings.h"
#include "core/distil/answers.h"
#include "core/distil/objectives.h"
#include "core/io/export.h"
#include "core/io/rounding.h"
#include "core/layers/weighted_decomposition.h"
#include "core/plan/planned_model.h"
#include "core/plan/teacher.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/small_job.h"

namespace rankfold {
namespace {

using at::Tensor;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Tensor Normal(const Shape& shape, int seed) {
  return at::empty(shape).normal_(0, 1, at::detail::createCPUGenerator(seed));
}

// With very unequal variances, and a mean one of 1.
Tensor Covariance(int64_t size, int seed) {
  const Tensor root =
      Normal({size, size}, seed) * (at::arange(size, at::kFloat) / -4).exp();
  const Tensor covariance = root.mm(root.t());
  return covariance / covariance.diagonal().mean();
}

Tensor DampedRoot(const Tensor& covariance) {
  const Tensor damped = covariance.clone();
  damped.diagonal().add_(0.01);
  return at::linalg_cholesky(damped);
}

TEST(WeightedDecompositionTest, ReachesTheLeastWeightedError) {
  const Tensor matrix = Normal({36, 20}, 1);
  const LayerStatistics statistics{{}, Covariance(36, 2), Covariance(20, 3)};
  const auto weighted = [&](const Tensor& error) {
    return DampedRoot(statistics.inputs)
        .t()
        .mm(error)
        .mm(DampedRoot(statistics.gradients));
  };
  const auto least = at::linalg_svdvals(weighted(matrix))
                         .slice(0, 3)
                         .square()
                         .sum()
                         .item<double>();
  v1::LayerPlan table = PlanTtm("e", 36, 20, {.max_rank = 3, .order = 1});
  table.set_embedding(true);
  // Its outer bonds are full, so that they lose nothing.
  const auto train = FromText<v1::LayerPlan>(
      "format: FORMAT_TT rows: 36 columns: 20 row_modes: [6, 6] column_modes: "
      "[4, 5] ranks: [6, 3, 5]");
  for (const v1::LayerPlan& layer :
       {PlanTt("w", 36, 20, {.max_rank = 3, .order = 1}), table, train}) {
    const auto error_of = [&](const Decomposition& made) {
      return weighted(matrix - Expand(layer, made.cores))
          .square()
          .sum()
          .item<double>();
    };
    EXPECT_NEAR(error_of(DecomposeWeighted(layer, matrix, statistics)), least,
                1e-3 * least);
    EXPECT_GT(error_of(Decompose(layer, matrix)), 2 * least);
  }
}

TEST(WeightedDecompositionTest, BearsZerosEverywhere) {
  const v1::LayerPlan layer = PlanTt("w", 12, 9, {.max_rank = 2, .order = 1});
  const LayerStatistics none{{}, at::zeros({12, 12}), at::zeros({9})};
  EXPECT_EQ(DecomposeWeighted(layer, at::zeros({12, 9}), none).lost, 0);
  const Tensor low_rank = Normal({12, 2}, 1).mm(Normal({2, 9}, 2));
  EXPECT_LT(DecomposeWeighted(layer, low_rank, none).lost, 1e-6);
}

TEST(RoundingTest, EachFormatHasItsSizeAndItsError) {
  // Rows and ranks of very different sizes, odd counts, zeros and an empty
  // core.
  const NamedTensors tensors = {
      {"a.weight", Normal({7, 301}, 1) *
                       (at::arange(7, at::kFloat) * 5).exp().unsqueeze(1)},
      {"b.cores.0",
       Normal({1, 333, 3}, 2) * (at::arange(3, at::kFloat) * -9).exp()},
      {"b.cores.1", at::zeros({3, 5, 1})},
      {"b.bias", Normal({301}, 3)},
      {"c.cores.0", at::zeros({1, 4, 0})}};
  const auto folder =
      Must(ScratchDirectory::Create(testing::TempDir(), "rounding-"));
  for (const auto& [format, most_error] :
       {std::pair(v1::OutputSpec::WEIGHTS_FP32, 0.0),
        {v1::OutputSpec::WEIGHTS_BF16, 0.003},
        {v1::OutputSpec::WEIGHTS_INT8, 0.01},
        {v1::OutputSpec::WEIGHTS_INT4, 0.13}}) {
    const std::filesystem::path path = folder.path() / absl::StrCat(format);
    CHECK_OK(WriteSafetensors(tensors, path, format));
    const std::string bytes = Must(ReadFile(path, 1 << 20));
    const auto stored = Must(ReadSafetensors("file", bytes));
    TensorShapes shapes;
    for (const auto& [name, tensor] : tensors) {
      shapes[name] = tensor.sizes().vec();
      const int64_t axis = tensor.dim() == 1 ? 0 : 1;
      const Tensor errors =
          (ReadTensor(stored.at(name)) - tensor).square().sum(axis);
      EXPECT_TRUE(
          (errors <= tensor.square().sum(axis) * most_error * most_error)
              .all()
              .item<bool>())
          << name << " as " << format;
    }
    EXPECT_EQ(std::ssize(bytes), FileBytes(shapes, format));
  }
}

TEST(RoundingTest, ScalesThatDoNotFitAreRefused) {
  using Type = FileEntry::Type;
  for (const Type type : {Type::kInt8, Type::kInt4}) {
    const std::vector<FileEntry> entries = {
        {"w.scales", Type::kBfloat16, {2, 1}}, {"w", type, {3, 4}}};
    const std::string file = SafetensorsHeader(entries) + std::string(16, 'x');
    EXPECT_THAT(ReadSafetensors("file", file).status().message(),
                HasSubstr("do not fit its shape"));
  }
}

// A student's loss on some rows, with answers that are `teacher`'s logits.
double LossAgainst(const v1::Plan& plan, const LazyLogits& student,
                   const LazyLogits& teacher, bool padded) {
  const Corpus rows = SmallCorpus(4, 1, plan);
  NamedTensors tensors;
  TeacherAnswers(plan, tensors).Append(4, teacher);
  const Corpus corpus = WithAnswers(rows, tensors);
  PackedBatch batch = Pack(corpus, corpus.train, 1, 0);
  LazyLogits own = student;
  if (padded) {
    batch.PadTo(6, batch.tokens() + 2);
    own.features =
        own.features.repeat({2, 1}).slice(0, 0, own.features.size(0) + 2);
  }
  return MakeDistillation(plan, 0)
      ->Loss(Batch::From(batch), {own}, FusedKernels())
      .item<double>();
}

TEST(DistillationTest, ClassesMatchByNameAndPaddingAddsNothing) {
  v1::Plan plan =
      SmallPlan("distillation { teacher: 't' label_weight: 0 temperature: 3 }");
  *plan.mutable_teacher()->mutable_data() =
      FromText<v1::DataSummary>("labels: ['c', 'x', 'a', 'b']");
  const LazyLogits student{Normal({4, 5}, 1), Normal({3, 5}, 2),
                           Normal({3}, 3)};
  const LazyLogits teacher{Normal({4, 6}, 4), Normal({4, 6}, 5)};
  const Tensor wanted =
      (teacher.Form().roll(2, 1).slice(1, 0, 3) / 3).softmax(1);
  const auto divergence =
      (wanted * (wanted.log() - (student.Form() / 3).log_softmax(1)))
          .sum()
          .item<double>();
  for (const bool padded : {false, true}) {
    EXPECT_NEAR(LossAgainst(plan, student, teacher, padded), 9 * divergence / 4,
                1e-4);
  }
}

TEST(DistillationTest, ALanguageModelsLossIsTheCrossEntropyOfTheTopTokens) {
  const v1::Plan plan = SmallLlama(
      "method { dense {} } distillation { teacher: 't' label_weight: 0 }");
  const Corpus corpus = SmallCorpus(4, 1, plan);
  const int64_t tokens = CountTokens(corpus.train);
  const LazyLogits student{Normal({tokens, 5}, 1),
                           Normal({kSmallVocabulary, 5}, 2),
                           Normal({kSmallVocabulary}, 3)};
  const LazyLogits teacher{Normal({tokens, 6}, 4),
                           Normal({kSmallVocabulary, 6}, 5)};
  const auto [shares, ids] = teacher.Form().softmax(1).topk(16, 1);
  const Tensor labels =
      Batch::From(Pack(corpus, corpus.train, 1, 0))[field::kLabels].unsqueeze(
          1);
  const Tensor wanted = at::zeros({tokens, kSmallVocabulary})
                            .scatter_(1, ids, shares)
                            .scatter_add_(1, labels, 1 - shares.sum(1, true));
  const auto loss =
      -(wanted * student.Form().log_softmax(1)).sum(1).mean().item<double>();
  for (const bool padded : {false, true}) {
    EXPECT_NEAR(LossAgainst(plan, student, teacher, padded), loss, 1e-4);
  }
}

TEST(DistillationTest, TheEndOfARowKeepsItsAnswers) {
  const std::string rest = "method { dense {} } distillation { teacher: 't' }";
  for (v1::Plan plan : {SmallLlama(rest), SmallPlan(rest)}) {
    *plan.mutable_teacher()->mutable_data() = plan.data();
    const Corpus rows = SmallCorpus(4, 1, plan);
    const bool per_token = plan.data().labels().empty();
    NamedTensors tensors;
    TeacherAnswers(plan, tensors)
        .Append(4, {Normal({per_token ? CountTokens(rows.train) : 4, 6}, 4),
                    Normal({per_token ? kSmallVocabulary : 3, 6}, 5)});
    const Corpus corpus = WithAnswers(rows, tensors);
    const auto scores = [&](const Example& row) {
      return Batch::From(
                 Pack(corpus, std::span(&row, 1), 1, 0))[field::kTeacherScores]
          .flatten();
    };
    for (Example row : corpus.train) {
      const Tensor whole = scores(row);
      row.begin += 1;
      row.length -= 1;
      EXPECT_TRUE(
          scores(row).equal(whole.slice(0, per_token ? kTopLogits : 0)));
    }
  }
}

TEST(DistillationTest, TheEndOfARowKeepsItsTargets) {
  for (const v1::Plan& plan : OtherSmallPlans("")) {
    const v1::Task task = plan.spec().task();
    if (task != v1::TASK_TOKEN_CLASSIFICATION &&
        task != v1::TASK_INSTRUCTION_TUNING) {
      continue;
    }
    const Corpus corpus = SmallCorpus(4, 1, plan);
    Example row = corpus.train[2];
    const PackedBatch whole = Pack(corpus, std::span(&row, 1), 1, 0);
    row.begin += 2;
    row.length -= 2;
    const PackedBatch end = Pack(corpus, std::span(&row, 1), 1, 0);
    const auto& places = end.ints(field::kTargetTokens);
    ASSERT_EQ(places.size() + 1, whole.ints(field::kLabels).size());
    for (size_t i = 0; i < places.size(); ++i) {
      EXPECT_EQ(places[i] + 2, whole.ints(field::kTargetTokens)[i + 1]);
      EXPECT_EQ(end.ints(field::kLabels)[i], whole.ints(field::kLabels)[i + 1]);
    }
  }
}

v1::Plan BudgetPlan(int64_t bytes, std::string_view weights, int steps) {
  return SmallPlan(absl::StrCat("method { comera { target_bytes: ", bytes,
                                " } } output { weights: ", weights,
                                " } optimizer { learning_rate: 0.003 } "
                                "training { batch_size: 16 max_steps: ",
                                steps, " }"));
}

TEST(BudgetTest, EveryBudgetIsUsedAndNoneIsExceeded) {
  const Corpus corpus = SmallCorpus(100, 3);
  for (const auto& [weights, budgets] :
       {std::pair("WEIGHTS_FP32", std::array{24'000, 45'000, 70'000}),
        {"WEIGHTS_INT8", {22'000, 25'000, 30'000}},
        {"WEIGHTS_INT4", {23'000, 25'000, 27'000}}}) {
    for (const int bytes : budgets) {
      const v1::Plan plan = BudgetPlan(bytes, weights, 6);
      Learner learner(TaskRecipe(plan), FusedKernels());
      TrainSmall(plan, corpus, learner);
      const int64_t size =
          MeasureModel(plan, learner.method().Ranks()).model_bytes();
      EXPECT_LE(size, bytes) << weights;
      EXPECT_GT(size, 0.96 * bytes) << weights;
    }
  }
}

// Under the paper's rule, such runs end with one answer for every row.
TEST(BudgetTest, AHardTargetDoesNotCollapseTheModel) {
  const Corpus corpus = SmallCorpus(2000, 60);
  for (const double ratio : {0.1, 0.3}) {
    const v1::Plan plan = SmallPlan(absl::StrCat(
        "method { comera { order: 1 max_rank: 14 target_ratio: ", ratio,
        " } } optimizer { learning_rate: 0.003 } training { batch_size: 16 "
        "max_steps: 500 }"));
    Learner learner(TaskRecipe(plan), FusedKernels());
    TrainSmall(plan, corpus, learner);
    EXPECT_GT(Evaluate(learner.network(), corpus).accuracy(), 0.9) << ratio;
  }
}

TEST(BaselinesTest, EachTaskHasOneThatLearnsWhatALinearModelCan) {
  std::vector<v1::Plan> plans = OtherSmallPlans("");
  plans.push_back(SmallPlan(""));
  for (const v1::Plan& plan : plans) {
    const v1::Evaluation baseline =
        EvaluateBaselines(SmallCorpus(300, 30, plan));
    SCOPED_TRACE(plan.spec().task());
    if (baseline.has_perplexity()) {
      EXPECT_EQ(baseline.name(), "unigram");
      EXPECT_LT(baseline.perplexity(), 1.1 * kSmallVocabulary);
    } else {
      const bool tags = plan.spec().task() == v1::TASK_TOKEN_CLASSIFICATION;
      EXPECT_EQ(baseline.name(), tags ? "lookup" : "linear");
      EXPECT_GT(std::max({baseline.accuracy(), baseline.pearson(),
                          baseline.micro_f1()}),
                0.9);
    }
  }
}

std::vector<std::string> WarningsOf(const std::vector<double>& accuracies,
                                    int rows = 1000) {
  std::vector<v1::Evaluation> evaluations;
  evaluations.reserve(accuracies.size());
  for (const double accuracy : accuracies) {
    evaluations.push_back(FromText<v1::Evaluation>(
        absl::StrCat("step: ", evaluations.size(), " rows: ", rows,
                     " accuracy: ", accuracy)));
  }
  return WarningsOfTraining(evaluations);
}

TEST(WarningsTest, OnlyChangesBeyondNoiseAreReported) {
  EXPECT_THAT(WarningsOf({0.5, 0.9, 0.88}), IsEmpty());
  EXPECT_THAT(WarningsOf({0.1, 0.9}), IsEmpty());
  EXPECT_THAT(WarningsOf({0.5, 0.86, 0.7}),
              ElementsAre(HasSubstr("fell sharply")));
  EXPECT_THAT(WarningsOf({0.5, 0.86, 0.7}, /*rows=*/20), IsEmpty());
  EXPECT_THAT(WarningsOf({0.9, 0.5, 0.7}),
              ElementsAre(HasSubstr("before training")));
  EXPECT_THAT(WarningsOf({0.1, 0.6, 0.7}),
              ElementsAre(HasSubstr("still improving")));
}

TEST(WarningsTest, AResultIsSetAgainstItsBaselineAndItsUnroundedModel) {
  const auto of = [](std::string_view text) {
    return WarningsOfResult(FromText<v1::Result>(std::string(text)));
  };
  EXPECT_THAT(
      of("eval { accuracy: 1 } baseline_eval { name: 'linear' accuracy: 1 }"),
      IsEmpty());
  EXPECT_THAT(
      of("eval { accuracy: 0.98 commonest_prediction_share: 1 } baseline_eval "
         "{ name: 'constant' accuracy: 0.98 }"),
      ElementsAre(HasSubstr("same answer"), HasSubstr("does not beat")));
  EXPECT_THAT(of("eval { accuracy: 0.97 auc: 0.8 commonest_prediction_share: 1 "
                 "} baseline_eval { name: 'linear' accuracy: 0.97 auc: 0.7 }"),
              IsEmpty());
  EXPECT_THAT(of("eval { loss: 2 } unrounded_eval { loss: 1 }"),
              ElementsAre(HasSubstr("when it was rounded")));
}

}  // namespace
}  // namespace rankfold
