#include "core/optim/muon.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_svd.h>
#include <ATen/ops/linalg_svdvals.h>

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/optim/optimizer.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

// The quintic on the singular values themselves, in FP64.
Tensor OrthogonaliseBySvd(const Tensor& matrix) {
  const Tensor exact = matrix.to(at::kDouble);
  auto [u, s, vt] = at::linalg_svd(exact / exact.norm(), false);
  for (int i = 0; i < 5; ++i) {
    s = 3.4445 * s - 4.7750 * s.pow(3) + 2.0315 * s.pow(5);
  }
  return (u * s).mm(vt).to(at::kFloat);
}

double LargestSingularValue(const Tensor& matrix) {
  return at::linalg_svdvals(matrix)[0].item<double>();
}

TEST(MuonTest, OrthogonalisesAsTheSvdDoesAtAnyScaleAndWithPadding) {
  Random random;
  for (const Shape& shape : {Shape{1, 9}, {7, 7}, {12, 53}}) {
    for (const double scale : {1e-9, 1.0, 1e6}) {
      const Tensor matrix = random.Normal(shape, scale);
      const auto padded = [](const Tensor& one) {
        return at::constant_pad_nd(one, {0, 5, 0, 3});
      };
      EXPECT_TRUE(Close(Orthogonalise(padded(matrix).unsqueeze(0))[0],
                        padded(OrthogonaliseBySvd(matrix)), 1e-3));
    }
  }
  const Tensor zeros = random.Normal({1, 3, 4}).zero_();
  EXPECT_TRUE(Orthogonalise(zeros).equal(zeros));
}

TEST(MuonTest, ASpectralNormIsNeverTooLowAndAtMostATenthTooHigh) {
  Random random;
  for (const Shape& shape : {Shape{1, 9}, {7, 7}, {24, 256}}) {
    const Tensor matrix = random.Normal(shape, 0.05);
    const double ratio = SpectralNorms(matrix.unsqueeze(0)).item<double>() /
                         LargestSingularValue(matrix);
    EXPECT_GE(ratio, 0.9999);
    EXPECT_LE(ratio, 1.1);
  }
}

TEST(MuonTest, AMatrixFollowsThePlainRule) {
  constexpr double kRate = 0.01;
  constexpr double kDecay = 0.5;
  // The first two share a stack.
  const std::map<std::string, Shape> shapes = {
      {"a", {9, 30}}, {"b", {27, 12}}, {"c", {40, 40}}};
  ParameterOptions options;
  for (int layer = 0; const auto& [name, shape] : shapes) {
    options.unfoldings[name] = {
        layer++, 1,
        static_cast<double>(shape[0]) / static_cast<double>(shape[1])};
  }
  Parameters parameters(1, options);
  std::map<std::string, Tensor> weights;
  std::map<std::string, Tensor> momenta;
  for (const auto& [name, shape] : shapes) {
    weights[name] = parameters.AddNormal(name, Role::kMatrix, shape, 0.02)
                        .value.detach()
                        .clone();
    momenta[name] = weights[name] * 0;
  }
  Optimizer optimizer(
      FromText<v1::OptimizerSpec>(absl::StrCat(
          "kind: KIND_MUON schedule: SCHEDULE_CONSTANT learning_rate: ", kRate,
          " weight_decay: ", kDecay)),
      3, parameters, FusedKernels());
  Random random;
  for (int step = 0; step < 3; ++step) {
    optimizer.Begin();
    for (const Parameter& one : parameters.all()) {
      const Tensor gradient = random.Normal(one.value.sizes());
      one.value.grad().copy_(gradient);
      Tensor& momentum = momenta[one.name];
      momentum = 0.95 * momentum + gradient;
      const double gain =
          4 * std::sqrt(std::max(1.0, options.unfoldings[one.name].fan_ratio));
      weights[one.name] =
          (1 - kRate * kDecay) * weights[one.name] -
          kRate * gain * OrthogonaliseBySvd(gradient + 0.95 * momentum);
    }
    optimizer.Update({});
    for (const Parameter& one : parameters.all()) {
      EXPECT_TRUE(Close(one.value, weights[one.name], 1e-3)) << one.name;
    }
  }
}

// The matrix of a layer that has no bias, from its cores.
Tensor ProductOfCores(Learner& learner, const v1::LayerPlan& layer) {
  Tensor product = CopyOf(learner, CoreName(layer.name(), 0));
  for (int k = 1; k <= layer.ranks_size(); ++k) {
    const Tensor core = CopyOf(learner, CoreName(layer.name(), k));
    product = product.reshape({-1, core.size(0)}).mm(core.flatten(1));
  }
  return product.view({layer.rows(), layer.columns()});
}

TEST(MuonTest, OneRateMovesALayerAlikeAtAnyOrderRankAndWidth) {
  std::vector<double> starts;
  std::vector<double> steps;
  for (const int width : {64, 256}) {
    for (const int order : {1, 2, 3}) {
      for (const int rank : {4, 12}) {
        const v1::Plan plan = Must(PlanOf(
            absl::StrCat(
                "task: TASK_CAUSAL_LM data { max_length: 24 } optimizer { "
                "warmup_steps: 0 } training { batch_size: 8 max_steps: 100 } "
                "model { blocks: 1 width: ",
                width, " } method { comera { order: ", order,
                " max_rank: ", rank, " layers: '*.v_proj' } }"),
            kSmallVocabulary));
        const v1::LayerPlan& layer = *std::ranges::find(
            plan.layers(), v1::LayerPlan::FORMAT_TT, &v1::LayerPlan::format);
        Learner learner(TaskRecipe(plan), FusedKernels());
        const Tensor start = ProductOfCores(learner, layer);
        TrainSmall(plan, SmallCorpus(8, 0, plan), learner, 0, 1);
        starts.push_back(LargestSingularValue(start));
        steps.push_back(
            LargestSingularValue(ProductOfCores(learner, layer) - start));
      }
    }
  }
  for (const std::vector<double>& sizes : {starts, steps}) {
    const auto [least, most] = std::ranges::minmax(sizes);
    EXPECT_LT(most, 3 * least) << testing::PrintToString(sizes);
  }
}

TEST(MuonTest, ItIsTheDefaultUnlessASettingWasChosenForAdamW) {
  const auto kind = [](std::string_view spec) {
    return Must(PlanOf(spec)).spec().optimizer().kind();
  };
  for (const char* spec :
       {"", "method { dense {} }", "task: TASK_CAUSAL_LM",
        "optimizer { kind: KIND_MUON learning_rate: 0.01 }"}) {
    EXPECT_EQ(kind(spec), v1::OptimizerSpec::KIND_MUON) << spec;
  }
  for (const char* spec :
       {"optimizer { learning_rate: 0.001 }", "method { galore {} }",
        "precision: PRECISION_COLLAGE_PLUS", "model { preset: 'encoder-6' }",
        "method { comera { rank_control: RANK_CONTROL_PAPER } }"}) {
    EXPECT_EQ(kind(spec), v1::OptimizerSpec::KIND_ADAMW) << spec;
  }
  for (const char* spec : {"method { lora {} } optimizer { kind: KIND_MUON }",
                           "method { dense {} } optimizer { kind: KIND_MUON "
                           "fp8_moments: true }"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(PlanOf(spec).status())) << spec;
  }
}

}  // namespace
}  // namespace rankfold
