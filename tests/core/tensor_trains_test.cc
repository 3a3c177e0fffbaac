// The algebra of TT layers and TTM embeddings, their gates, and compaction.

#include "core/layers/tensor_trains.h"

#include <ATen/ops/stack.h>

#include <cmath>

#include "core/layers/decomposition.h"
#include "core/methods/comera/rank_control.h"
#include "tests/support/plans.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

v1::LayerPlan Layer(std::string_view text) {
  auto layer = FromText<v1::LayerPlan>(text);
  layer.set_name("layer");
  layer.set_bias(layer.format() == v1::LayerPlan::FORMAT_TT);
  return layer;
}

std::vector<v1::LayerPlan> LinearLayers() {
  return {
      Layer("format: FORMAT_TT rows: 5 columns: 7 row_modes: 5 column_modes: 7 "
            "ranks: 3"),
      Layer("format: FORMAT_TT rows: 11 columns: 5 row_modes: [4, 3] "
            "column_modes: [2, 3] ranks: [3, 4, 2]"),
      Layer("format: FORMAT_TT rows: 6 columns: 8 row_modes: [2, 1, 3] "
            "column_modes: [2, 4, 1] ranks: [2, 1, 3, 2, 1]"),
      Layer("format: FORMAT_TT rows: 12 columns: 16 row_modes: [2, 3, 1, 2] "
            "column_modes: [2, 2, 2, 2] ranks: [2, 3, 2, 4, 1, 3, 2]")};
}

std::vector<v1::LayerPlan> Embeddings() {
  return {
      Layer("format: FORMAT_TTM rows: 19 columns: 6 row_modes: [5, 4] "
            "column_modes: [3, 2] ranks: 4"),
      Layer("format: FORMAT_TTM rows: 23 columns: 7 row_modes: [3, 2, 4] "
            "column_modes: [2, 2, 2] ranks: [1, 3]"),
      Layer("format: FORMAT_TTM rows: 24 columns: 12 row_modes: [2, 3, 2, 2] "
            "column_modes: [2, 1, 3, 2] ranks: [3, 4, 2]")};
}

// One layer, with gates that are not all 1.
struct Subject {
  explicit Subject(const v1::LayerPlan& layer,
                   const Kernels& kernels = FusedKernels(), int64_t seed = 1)
      : plan(layer), parameters(seed), trains({layer}, parameters, kernels, 1) {
    if (plan.format() == v1::LayerPlan::FORMAT_TT) {
      linear = trains.MakeLinear("layer");
    } else {
      embedding = trains.MakeEmbedding("layer");
    }
    trains.gates().mul_(Random().Normal(trains.gates().sizes()).abs() + 0.5);
    if (&kernels == &ReferenceKernels()) {
      for (const Parameter& parameter : parameters.all()) {
        parameter.value.set_data(parameter.value.to(at::kDouble));
      }
    }
    parameters.RequireState(
        [](Role, at::ScalarType type) { return std::vector{type, type}; });
    parameters.Pack();
  }

  Tensor Output(const Tensor& input) {
    trains.Merge();
    return linear ? linear->Apply(input) : embedding->Lookup(input);
  }
  Tensor Core(size_t k) const { return trains.trains()[0].cores[k]->value; }
  const Parameter& Gates() const {
    return parameters.all()[plan.ranks_size() + 1];
  }
  Tensor Bias() const { return parameters.all().back().value; }

  // The matrix, entry by entry, straight from its definition.
  Tensor Matrix() const {
    const Tensor gates = Gates().value * trains.live();
    std::vector<Tensor> entries;
    for (int64_t row = 0; row < plan.rows(); ++row) {
      for (int64_t column = 0; column < plan.columns(); ++column) {
        const Shape i = Digits(row, plan.row_modes());
        const Shape j = Digits(column, plan.column_modes());
        Tensor chain = gates.new_ones({1, 1});
        for (int k = 0; k <= plan.ranks_size(); ++k) {
          const int half = plan.row_modes_size();
          chain =
              chain.mm(linear ? Core(k).select(1, k < half ? i[k] : j[k - half])
                              : Core(k).select(1, i[k]).select(1, j[k]));
          if (k < plan.ranks_size()) {
            chain = chain * gates[k].narrow(0, 0, chain.size(1));
          }
        }
        entries.push_back(chain);
      }
    }
    return at::stack(entries).view({plan.rows(), plan.columns()});
  }

  static Shape Digits(int64_t index, std::span<const int> radices) {
    Shape digits(radices.size());
    for (size_t k = radices.size(); k-- > 0; index /= radices[k]) {
      digits[k] = index % radices[k];
    }
    return digits;
  }

  // All gradients of sum(output * fixed noise), which are then cleared.
  Tensor Gradients(const Tensor& output) const {
    output.backward(Random().Normal(output.sizes()).to(output.dtype()));
    std::vector<Tensor> all;
    for (const ParameterGroup& group : parameters.groups()) {
      all.push_back(group.gradients.clone());
      group.gradients.zero_();
    }
    return at::cat(all);
  }

  v1::LayerPlan plan;
  Parameters parameters;
  TensorTrains trains;
  std::unique_ptr<Linear> linear;
  std::unique_ptr<Embedding> embedding;
};

int64_t CoreEntries(const TensorTrains& trains) {
  int64_t entries = 0;
  for (const auto& [name, core] : trains.GatedCores()) entries += core.numel();
  return entries;
}

TEST(TensorTrainsTest, LinearLayerEqualsItsMatrix) {
  for (const v1::LayerPlan& plan : LinearLayers()) {
    Subject layer(plan);
    const Tensor x = Random().Normal({9, plan.rows()});
    const Tensor expected = x.mm(layer.Matrix()) + layer.Bias();
    EXPECT_TRUE(Close(layer.Output(x), expected, 1e-5));
    EXPECT_TRUE(Close(layer.Gradients(layer.Output(x)),
                      layer.Gradients(expected), 1e-5));
  }
}

TEST(TensorTrainsTest, GradientsMatchFiniteDifferences) {
  for (const v1::LayerPlan& plan : LinearLayers()) {
    Subject layer(plan, ReferenceKernels());
    const Tensor x = Random()
                         .Normal({3, plan.rows()})
                         .to(at::kDouble)
                         .set_requires_grad(true);
    const Tensor noise = Random().Normal({3, plan.columns()});
    const Tensor by_parameters = layer.Gradients(layer.Output(x));
    std::vector<Tensor> buffers;
    for (const auto& group : layer.parameters.groups()) {
      buffers.push_back(group.values);
    }
    buffers.push_back(x.detach().flatten());
    std::vector<double> slopes;
    for (const Tensor& buffer : buffers) {
      for (double& value :
           std::span(buffer.data_ptr<double>(), buffer.numel())) {
        const auto at = [&](double shift) {
          const double original = std::exchange(value, value + shift);
          const auto result = (layer.Output(x) * noise).sum().item<double>();
          value = original;
          return result;
        };
        slopes.push_back((at(1e-6) - at(-1e-6)) / 2e-6);
      }
    }
    EXPECT_TRUE(Close(at::cat({by_parameters, x.grad().flatten()}),
                      at::tensor(slopes), 1e-7));
  }
}

TEST(TensorTrainsTest, LookupEqualsRowsOfTheTable) {
  // The fused lookup removes repeats, and the reference does not.
  for (const Kernels* kernels : {&FusedKernels(), &ReferenceKernels()}) {
    for (const v1::LayerPlan& plan : Embeddings()) {
      Subject table(plan, *kernels);
      for (const Tensor& ids :
           {Random().Below(plan.rows(), 60), Longs({5, 5, 5}),
            Longs({0, plan.rows() - 1})}) {
        const Tensor expected = table.Matrix().index_select(0, ids);
        EXPECT_TRUE(Close(table.Output(ids), expected, 1e-5));
        EXPECT_TRUE(Close(table.Gradients(table.Output(ids)),
                          table.Gradients(expected), 1e-5));
      }
      EXPECT_THROW(table.Output(Longs({plan.rows()})), c10::Error);
    }
  }
}

TEST(TensorTrainsTest, ScaleMovesFreelyBetweenAGateAndItsSlice) {
  Subject layer(LinearLayers()[1]);
  const Tensor x = Random().Normal({4, 11});
  const Tensor before = layer.Output(x);
  layer.trains.gates()[1][2] *= 0.125;
  EXPECT_FALSE(Close(layer.Output(x), before, 1e-3));
  layer.Core(1).detach().select(2, 2) /= 0.125;
  EXPECT_TRUE(Close(layer.Output(x), before, 1e-6));
}

TEST(TensorTrainsTest, SizesOfThePapersModelAreExact) {
  const v1::Plan plan = Must(PlanOf("model { preset: 'encoder-6' }"));
  Parameters parameters(1);
  const TensorTrains trains({plan.layers().begin(), plan.layers().end()},
                            parameters, FusedKernels());
  const RankControl control(trains, 1);
  EXPECT_EQ(CoreEntries(trains), 1'026'528);
  EXPECT_EQ(control.Size().item<double>(), 1'026'528);
  EXPECT_EQ(control.RelaxedSize().item<double>(), 1'026'528);
  EXPECT_EQ(trains.live().sum().item<int64_t>(), 4'362);
}

TEST(TensorTrainsTest, PullIsTheSlopeOfTheRelaxedSize) {
  for (const v1::LayerPlan& plan : {LinearLayers()[3], Embeddings()[2]}) {
    Subject layer(plan, ReferenceKernels());
    const RankControl control(layer.trains, 1);
    const Tensor gates = layer.trains.gates();
    const Tensor pull = control.Pull();
    for (int bond = 0; bond < plan.ranks_size(); ++bond) {
      const auto largest = gates[bond].argmax().item<int64_t>();
      for (int j = 0; j < gates.size(1); ++j) {
        const Tensor before = control.RelaxedSize();
        gates[bond][j] += 1;
        const auto slope = (control.RelaxedSize() - before).item<double>();
        gates[bond][j] -= 1;
        EXPECT_NEAR(pull[bond][j].item<double>(), j == largest ? 0 : slope,
                    1e-9);
      }
    }
  }
}

TEST(TensorTrainsTest, InitialEntriesHaveTheStatedVariance) {
  const v1::LayerPlan plan = PlanTt("layer", 64, 36, {.max_rank = 6});
  constexpr int kSeeds = 400;
  double sum = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Parameters parameters(seed);
    TensorTrains trains({plan}, parameters, FusedKernels());
    const auto linear = trains.MakeLinear("layer");
    trains.Merge();
    const LowRank factors = linear->Factors();
    sum += factors.a.mm(factors.b).square().mean().item<double>();
  }
  // One draw varies by about a third, so the mean is good to about 2%.
  EXPECT_NEAR(sum / kSeeds * (64 + 36), 1, 0.06);
}

TEST(TensorTrainsTest, ADeadGateAndItsSlicesGetNoGradientAndStayDead) {
  Subject layer(LinearLayers()[1]);
  RankControl control(layer.trains, 1);
  const Tensor no_floor = at::tensor({0.0});
  // The comparison is signed.
  layer.trains.gates()[1][2] = -3;
  control.Prune(no_floor);
  layer.Output(Random().Normal({4, 11})).square().sum().backward();
  EXPECT_EQ(layer.Gates().value.grad()[1][2].item<double>(), 0);
  EXPECT_FALSE(layer.Core(1).grad().select(2, 2).any().item<bool>());
  EXPECT_FALSE(layer.Core(2).grad()[2].any().item<bool>());
  EXPECT_TRUE(layer.Core(2).grad()[1].all().item<bool>());

  Random random;
  auto size = control.Size().item<double>();
  for (int step = 0; step < 50; ++step) {
    layer.trains.gates().add_(random.Normal({3, 4}, 0.5));
    control.Prune(no_floor);
    const double before = std::exchange(size, control.Size().item<double>());
    EXPECT_LE(size, before);
    EXPECT_EQ(layer.trains.gates()[1][2].item<double>(), 0);
  }
}

TEST(TensorTrainsTest, CompactionKeepsOutputsAndSlicesTheOptimizersState) {
  Subject layer(
      Layer("format: FORMAT_TT rows: 12 columns: 12 row_modes: [4, 3] "
            "column_modes: [3, 4] ranks: [4, 8, 4]"));
  RankControl control(layer.trains, 1);
  for (const ParameterGroup& group : layer.parameters.groups()) {
    group.state[0].copy_(2 * group.values);
    group.state[1].copy_(3 * group.values);
  }
  const Tensor kept = Longs({0, 2, 3, 5, 7});
  const Tensor left = layer.Core(1).detach().index_select(2, kept);
  const Tensor right = layer.Core(2).detach().index_select(0, kept);
  const Tensor gates = layer.trains.gates()[1].index_select(0, kept);
  layer.trains.gates()[1].index_fill_(0, Longs({1, 4, 6}), 0.005);
  control.Prune(at::tensor({0.0}));
  const Tensor x = Random().Normal({4, 12});
  const Tensor masked = layer.Output(x);
  const auto size = control.Size().item<int64_t>();

  ASSERT_TRUE(layer.trains.Compact());
  EXPECT_EQ(layer.trains.Ranks().at("layer"), std::vector({4, 5, 4}));
  EXPECT_EQ(CoreEntries(layer.trains), size);
  EXPECT_TRUE(Close(layer.Output(x), masked, 1e-6));
  EXPECT_TRUE(layer.Core(1).equal(left));
  EXPECT_TRUE(layer.Core(2).equal(right));
  EXPECT_TRUE(layer.trains.gates()[1].equal(gates));
  for (const ParameterGroup& group : layer.parameters.groups()) {
    EXPECT_TRUE(group.state[0].equal(2 * group.values));
    EXPECT_TRUE(group.state[1].equal(3 * group.values));
  }
  EXPECT_TRUE(layer.Gradients(layer.Output(x)).any().item<bool>());
  EXPECT_FALSE(layer.trains.Compact());
}

TEST(TensorTrainsTest, ADeadBondLeavesOnlyTheBias) {
  Subject layer(LinearLayers()[1]);
  RankControl control(layer.trains, 0);
  layer.trains.gates()[2].zero_();
  control.Prune(at::tensor({0.0}));
  EXPECT_EQ(control.Size().item<double>(), 0);
  const Tensor x = Random().Normal({4, 11});
  EXPECT_TRUE(layer.Output(x).equal(layer.Bias().expand({4, 5})));
  ASSERT_TRUE(layer.trains.Compact());
  EXPECT_EQ(CoreEntries(layer.trains), 0);
  EXPECT_TRUE(layer.Output(x).equal(layer.Bias().expand({4, 5})));
  EXPECT_TRUE(layer.Gradients(layer.Output(x)).isfinite().all().item<bool>());
}

TEST(TensorTrainsTest, BondsKeepTheirLeastRank) {
  for (const auto& [plan, min_rank, expected] :
       {std::tuple(LinearLayers()[1], 1, std::vector({1, 1, 1})),
        {LinearLayers()[1], 3, {3, 3, 2}},
        {Embeddings()[2], 0, {1, 1, 1}}}) {
    Subject layer(plan);
    layer.trains.gates().mul_(-1);
    RankControl(layer.trains, min_rank).Prune(at::tensor({0.0}));
    layer.trains.Compact();
    EXPECT_EQ(layer.trains.Ranks().at("layer"), expected);
  }
}

TEST(TensorTrainsTest, PruningStopsAtTheTarget) {
  for (const bool forced : {false, true}) {
    Subject layer(PlanTt("layer", 256, 256, {.max_rank = 16}));
    RankControl control(layer.trains, 1);
    if (forced) control.ForceDownTo(4000);
    for (int step = 0; step < 20 && !forced; ++step) {
      layer.trains.gates().sub_(10);
      control.Prune(at::tensor({4000.0}));
    }
    // No gate is worth more than 2 * 16 * 16 entries.
    EXPECT_LE(control.Size().item<int64_t>(), 4000);
    EXPECT_GT(control.Size().item<int64_t>(), 4000 - 512);
  }
}

TEST(DecompositionTest, RecoversExactTrainsAndReportsWhatItLoses) {
  Random random;
  for (const auto& layers : {LinearLayers(), Embeddings()}) {
    for (const v1::LayerPlan& layer : layers) {
      const auto plan = [&](int rank) {
        const ShapeOptions options{.max_rank = rank,
                                   .order = layer.row_modes_size()};
        return layer.format() == v1::LayerPlan::FORMAT_TT
                   ? PlanTt("", 1296, 256, options)
                   : PlanTtm("", 1296, 256, options);
      };
      // With three cores, 1296 is padded, and a cut-off train is no train.
      if (layer.row_modes_size() == 3) continue;
      std::vector<Tensor> cores;
      for (const Shape& shape : CoreShapes(plan(5), plan(5).ranks())) {
        cores.push_back(random.Normal(shape));
      }
      const Tensor matrix = Expand(plan(5), cores);
      for (const int rank : {2, 5, 9}) {
        SCOPED_TRACE(plan(rank).DebugString());
        for (const Decomposition& made :
             {Decompose(plan(rank), matrix), ChangeRanks(plan(rank), cores)}) {
          const double error =
              ((Expand(plan(rank), made.cores) - matrix).norm() / matrix.norm())
                  .item<double>();
          EXPECT_EQ(error < 1e-4, rank >= 5) << error;
          EXPECT_NEAR(std::sqrt(made.lost / made.whole), error, 1e-3);
          EXPECT_TRUE(
              Close(made.cores.front().norm(), made.cores.back().norm(), 1e-4));
        }
      }
    }
  }
}

}  // namespace
}  // namespace rankfold
