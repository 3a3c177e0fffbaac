// Every fused kernel against its FP64 reference, in values and gradients, on
// each backend that the test program links.

#include <ATen/ops/full.h>
#include <torch/csrc/autograd/function.h>

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/kernels.h"
#include "kernels/number_formats.h"
#include "kernels/reference/reference_kernels.h"
#include "kernels/stored_numbers.h"
#include "tests/kernels/backends.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Kernels&, const Tensors&)>;

// FP32 rounds by 6e-8, and these sums have up to 1e5 terms of mixed sign. The
// floor serves gradients that cancel to 0, such as the key bias's.
constexpr double kTolerance = 5e-5;
constexpr double kFloor = 2e-5;

class FusedKernelsTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override { undo_ = GetParam().select(); }
  void TearDown() override {
    if (undo_) undo_();
  }

  // The output, then each input's gradient.
  static Tensors Differentiate(const Function& function, const Kernels& kernels,
                               Tensors inputs, at::ScalarType type) {
    for (Tensor& input : inputs) {
      input = input.to(type).clone().set_requires_grad(true);
    }
    const Tensor output = function(kernels, inputs);
    output.backward(Random().Normal(output.sizes()).to(type));
    Tensors results = {output.detach()};
    for (const Tensor& input : inputs) {
      results.push_back(input.grad().defined()
                            ? input.grad()
                            : input.new_zeros(input.sizes()));
    }
    return results;
  }

  static void ExpectMatch(const Tensors& inputs, const Function& function) {
    const Tensors expected =
        Differentiate(function, ReferenceKernels(), inputs, at::kDouble);
    const Tensors actual =
        Differentiate(function, FusedKernels(), inputs, at::kFloat);
    const double looseness = GetParam().looseness;
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(i == 0 ? "the output" : absl::StrCat("gradient ", i - 1));
      EXPECT_TRUE(Close(actual[i], expected[i], kTolerance * looseness,
                        kFloor * looseness));
    }
    if (!GetParam().repeats) return;
    const Tensors again =
        Differentiate(function, FusedKernels(), inputs, at::kFloat);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(actual[i].equal(again[i])) << i;
    }
  }

  void AddLowRank(Tensors& inputs, int64_t in, int64_t rank, int64_t out) {
    inputs.push_back(random_.Normal({in, rank}, 1 / std::sqrt(in)));
    inputs.push_back(random_.Normal({rank, out}, 1 / std::sqrt(rank + 1)));
    inputs.push_back(random_.Normal({out}, 0.5));
  }
  void AddNorm(Tensors& inputs, int64_t width) {
    inputs.push_back(1 + random_.Normal({width}, 0.2));
    inputs.push_back(random_.Normal({width}));
  }
  Dropout MakeDropout(int64_t tokens, double probability, int64_t site) {
    return {random_.Below(int64_t{1} << 32, tokens), probability, site};
  }

  static LowRank LayerAt(const Tensors& t, size_t at) {
    return {t[at], t[at + 1], t[at + 2]};
  }
  // Dense if its bit is set in `dense`.
  static LowRank NthLayer(const Tensors& t, int n, int dense) {
    LowRank layer = LayerAt(t, 1 + 3 * n);
    if ((dense >> n & 1) == 0) return layer;
    return {.b = layer.a.mm(layer.b), .bias = layer.bias};
  }
  static Norm NormAtEnd(const Tensors& t) {
    return {t[t.size() - 2], t.back(), 1e-12};
  }

  Random random_;

 private:
  std::function<void()> undo_;
};

TEST_P(FusedKernelsTest, FeedForwardSublayer) {
  struct Case {
    int64_t tokens, width, hidden, in_rank, out_rank;
    double dropout;
  };
  for (const Case& c : std::vector<Case>{{1, 5, 3, 1, 1, 0},
                                         {7, 17, 65, 3, 9, 0.3},
                                         {49, 33, 130, 30, 17, 0.1},
                                         {150, 64, 128, 16, 32, 0},
                                         {803, 19, 70, 24, 1, 0.1},
                                         {401, 9, 301, 5, 6, 0},
                                         {13, 81, 7, 70, 49, 0.5},
                                         {9, 12, 20, 0, 4, 0.1},
                                         {9, 12, 20, 4, 0, 0.1}}) {
    SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, rank ", c.in_rank));
    Tensors inputs = {random_.Normal({c.tokens, c.width})};
    AddLowRank(inputs, c.width, c.in_rank, c.hidden);
    AddLowRank(inputs, c.hidden, c.out_rank, c.width);
    AddNorm(inputs, c.width);
    const Dropout dropout = MakeDropout(c.tokens, c.dropout, 3);
    ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.FeedForwardSublayer(t[0], LayerAt(t, 1), LayerAt(t, 4),
                                         NormAtEnd(t), dropout);
    });
  }
}

struct AttentionCase {
  std::vector<int64_t> offsets;
  int64_t tokens, heads, head_width;
  std::array<int64_t, 4> ranks;
  double dropout;
};

// With empty rows, padding tokens, and rows that several threads share.
std::vector<AttentionCase> AttentionCases() {
  return {{{0, 1}, 1, 1, 5, {1, 1, 1, 1}, 0},
          {{0, 5, 6, 23}, 23, 3, 7, {2, 5, 3, 9}, 0.3},
          {{0, 131}, 131, 2, 16, {30, 17, 16, 8}, 0.1},
          {{0, 0, 60, 60, 63, 130, 130}, 137, 4, 5, {9, 1, 33, 4}, 0.2},
          {{0, 2, 4, 7, 9, 20, 22, 31, 40, 41, 50, 66, 70, 71},
           71,
           5,
           3,
           {8, 16, 24, 32},
           0},
          {{0, 4, 9}, 9, 2, 4, {0, 0, 3, 2}, 0.1},
          {{0, 4, 9}, 9, 2, 4, {3, 2, 0, 0}, 0.1}};
}

TEST_P(FusedKernelsTest, AttentionSublayer) {
  const auto expect_match = [&](const AttentionCase& c, int dense) {
    for (const bool first_only : {false, true}) {
      SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, dense ", dense,
                                ", first only ", first_only));
      const int64_t width = c.heads * c.head_width;
      Tensors inputs = {random_.Normal({c.tokens, width})};
      for (const int64_t rank : c.ranks) AddLowRank(inputs, width, rank, width);
      AddNorm(inputs, width);
      const int64_t queries = first_only ? std::ssize(c.offsets) - 1 : c.tokens;
      const Dropout on_weights = MakeDropout(queries, c.dropout, 1);
      const Dropout on_output = MakeDropout(queries, c.dropout / 2, 2);
      ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
        return kernels.AttentionSublayer(
            t[0],
            {NthLayer(t, 0, dense), NthLayer(t, 1, dense),
             NthLayer(t, 2, dense), NthLayer(t, 3, dense)},
            NormAtEnd(t), {Longs(c.offsets), c.heads, first_only}, on_weights,
            on_output);
      });
    }
  };
  for (const AttentionCase& c : AttentionCases()) expect_match(c, 0);
  AttentionCase mixed = AttentionCases()[3];
  mixed.ranks = {9, 5, 3, 4};
  for (const int dense : {0b0001, 0b1000, 0b1001, 0b0110}) {
    expect_match(mixed, dense);
  }
}

TEST_P(FusedKernelsTest, FeedForwardWithDenseLayers) {
  for (const int64_t tokens : {7, 150}) {
    Tensors inputs = {random_.Normal({tokens, 19})};
    AddLowRank(inputs, 19, 5, 70);
    AddLowRank(inputs, 70, 9, 19);
    AddLowRank(inputs, 19, 3, 70);
    AddNorm(inputs, 19);
    const Dropout dropout = MakeDropout(tokens, 0.1, 3);
    for (const int dense : {0b001, 0b010, 0b110}) {
      SCOPED_TRACE(absl::StrCat(tokens, " tokens, dense ", dense));
      ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
        std::array layers = {NthLayer(t, 0, dense), NthLayer(t, 1, dense),
                             NthLayer(t, 2, dense)};
        const Tensor plain = kernels.FeedForwardSublayer(
            t[0], layers[0], layers[1], NormAtEnd(t), dropout);
        for (LowRank& layer : layers) layer.bias.reset();
        return plain +
               kernels.GatedFeedForward(t[0], layers[2], layers[0], layers[1]);
      });
    }
  }
}

TEST_P(FusedKernelsTest, ABlockDoesNotKeepItsAttentionsOutput) {
  constexpr int64_t kTokens = 23;
  constexpr int64_t kWidth = 12;
  Tensors inputs = {random_.Normal({kTokens, kWidth})};
  for (int layer = 0; layer < 6; ++layer) AddLowRank(inputs, kWidth, 3, kWidth);
  AddNorm(inputs, kWidth);
  const Dropout dropout = MakeDropout(kTokens, 0.2, 1);
  ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
    const Tensor attended = kernels.AttentionSublayer(
        t[0], {LayerAt(t, 1), LayerAt(t, 4), LayerAt(t, 7), LayerAt(t, 10)},
        NormAtEnd(t), {Longs({0, 5, kTokens}), 2}, dropout, dropout);
    Tensor output = kernels.FeedForwardSublayer(
        attended, LayerAt(t, 13), LayerAt(t, 16), NormAtEnd(t), dropout);
    EXPECT_EQ(attended.use_count() == 1, &kernels == &FusedKernels());
    return output;
  });
}

TEST_P(FusedKernelsTest, Attention) {
  for (const AttentionCase& c : AttentionCases()) {
    for (const bool first_only : {false, true}) {
      SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, first only ", first_only));
      const int64_t width = c.heads * c.head_width;
      const int64_t queries = first_only ? std::ssize(c.offsets) - 1 : c.tokens;
      const Dropout dropout = MakeDropout(queries, c.dropout, 5);
      ExpectMatch({random_.Normal({queries, width}, 3),
                   random_.Normal({c.tokens, width}),
                   random_.Normal({c.tokens, width})},
                  [&](const Kernels& kernels, const Tensors& t) {
                    return kernels.Attention(
                        t[0], t[1], t[2],
                        {Longs(c.offsets), c.heads, first_only}, dropout);
                  });
    }
  }
}

TEST_P(FusedKernelsTest, CausalAttentionWithSharedKeys) {
  for (const AttentionCase& c : AttentionCases()) {
    for (const int64_t group : {1, 3}) {
      SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, groups of ", group));
      const int64_t width = c.heads * c.head_width;
      const Dropout dropout = MakeDropout(c.tokens, c.dropout, 5);
      ExpectMatch({random_.Normal({c.tokens, group * width}, 3),
                   random_.Normal({c.tokens, width}),
                   random_.Normal({c.tokens, width})},
                  [&](const Kernels& kernels, const Tensors& t) {
                    return kernels.Attention(t[0], t[1], t[2],
                                             {.offsets = Longs(c.offsets),
                                              .heads = group * c.heads,
                                              .causal = true},
                                             dropout);
                  });
    }
  }
}

TEST_P(FusedKernelsTest, RmsNormAndRotation) {
  for (const auto& [tokens, heads, width] :
       {std::tuple<int64_t, int64_t, int64_t>(1, 1, 2),
        {5, 3, 6},
        {50, 2, 32},
        {130, 5, 70}}) {
    const Tensor x = 1 + random_.Normal({tokens, heads * width});
    ExpectMatch({x, random_.Normal({heads * width})},
                [&](const Kernels& kernels, const Tensors& t) {
                  return kernels.RmsNorm(t[0], t[1], 0.01);
                });
    const Tensor cos_sin = random_.Normal({tokens, width});
    ExpectMatch({x}, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.Rotate(t[0], cos_sin);
    });
  }
}

TEST_P(FusedKernelsTest, GatedFeedForward) {
  for (const auto& [tokens, hidden, gate, up, down] :
       std::vector<std::array<int64_t, 5>>{{1, 3, 1, 1, 1},
                                           {49, 65, 3, 17, 9},
                                           {803, 70, 24, 5, 16},
                                           {70, 130, 70, 33, 49},
                                           {9, 20, 0, 4, 4},
                                           {9, 20, 4, 0, 0}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " tokens, rank ", gate));
    Tensors inputs = {random_.Normal({tokens, 19}, 3)};
    AddLowRank(inputs, 19, gate, hidden);
    AddLowRank(inputs, 19, up, hidden);
    AddLowRank(inputs, hidden, down, 19);
    ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.GatedFeedForward(t[0], {t[1], t[2]}, {t[4], t[5]},
                                      {t[7], t[8]});
    });
  }
}

TEST_P(FusedKernelsTest, ALlamaBlock) {
  for (const AttentionCase& c : AttentionCases()) {
    for (const int64_t group : {1, 3}) {
      SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, groups of ", group));
      const int64_t head = (c.head_width + 1) / 2 * 2;
      const int64_t width = group * c.heads * head;
      Tensors inputs = {random_.Normal({c.tokens, width}, 3)};
      for (const int n : {0, 1, 2, 3}) {
        AddLowRank(inputs, width, c.ranks[n],
                   n == 1 || n == 2 ? width / group : width);
      }
      AddLowRank(inputs, width, c.ranks[0], 70);
      AddLowRank(inputs, width, c.ranks[1], 70);
      AddLowRank(inputs, 70, c.ranks[2], width);
      AddNorm(inputs, width);
      const Tensor angles = random_.Normal({c.tokens, head / 2});
      const Tensor cos_sin = at::cat({angles.cos(), angles.sin()}, 1);
      const Dropout dropout = MakeDropout(c.tokens, c.dropout, 5);
      ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
        const auto layer = [&](int n) {
          return LowRank{t[1 + 3 * n], t[2 + 3 * n]};
        };
        const Tensor attended = kernels.RotarySublayer(
            t[0], {layer(0), layer(1), layer(2), layer(3)},
            {.weight = t[t.size() - 2], .epsilon = 0.01}, cos_sin,
            {.offsets = Longs(c.offsets),
             .heads = group * c.heads,
             .causal = true},
            dropout);
        return kernels.GatedSublayer(attended, layer(4), layer(5), layer(6),
                                     {.weight = t.back(), .epsilon = 0.01});
      });
    }
  }
}

TEST_P(FusedKernelsTest, AtExtremeScalesErrorsAreThoseOfThePlainOperators) {
  constexpr int64_t kTokens = 150;
  constexpr int64_t kWidth = 16;
  const AttentionLayout layout{Longs({0, 50, kTokens}), 2};
  const Dropout none = MakeDropout(kTokens, 0, 0);
  const Tensor cos_sin = random_.Normal({kTokens, kWidth / 2});
  const Tensor labels = random_.Below(kWidth, kTokens);
  const auto thin = [](const Tensors& t, int n) {
    return LowRank{t[1 + 3 * n], t[2 + 3 * n]};
  };
  const auto norm = [](const Tensors& t) {
    return Norm{t[t.size() - 2], t.back(), 1e-5};
  };
  const std::vector<Function> functions = {
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.AttentionSublayer(
            t[0], {LayerAt(t, 1), LayerAt(t, 4), LayerAt(t, 7), LayerAt(t, 10)},
            norm(t), layout, none, none);
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.Attention(Apply(thin(t, 0), t[0]),
                                 Apply(thin(t, 1), t[0]), t[0], layout, none);
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.RotarySublayer(
            t[0], {thin(t, 0), thin(t, 1), thin(t, 2), thin(t, 3)}, norm(t),
            cos_sin, layout, none);
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.FeedForwardSublayer(t[0], LayerAt(t, 1), LayerAt(t, 4),
                                           norm(t), none);
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.GatedSublayer(t[0], thin(t, 0), thin(t, 1), thin(t, 2),
                                     norm(t));
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.DropAddNorm(Apply(thin(t, 0), t[0]),
                                   Apply(thin(t, 1), t[0]), norm(t), none);
      },
      [&](const Kernels& kernels, const Tensors& t) {
        return kernels.CrossEntropy({t[0].mm(t[1]), t[5].t()}, labels);
      }};
  for (const double scale : {1e-6, 1e2, 1e6}) {
    Tensors inputs = {random_.Normal({kTokens, kWidth})};
    for (int n = 0; n < 4; ++n) AddLowRank(inputs, kWidth, 6, kWidth);
    AddNorm(inputs, kWidth);
    for (const int i : {1, 5}) inputs[i] *= scale;
    for (size_t f = 0; f < functions.size(); ++f) {
      const auto run = [&](const Kernels& kernels, at::ScalarType type) {
        return Differentiate(functions[f], kernels, inputs, type);
      };
      const Tensors exact = run(ReferenceKernels(), at::kDouble);
      const Tensors plain = run(ReferenceKernels(), at::kFloat);
      const Tensors actual = run(FusedKernels(), at::kFloat);
      for (size_t i = 0; i < exact.size(); ++i) {
        SCOPED_TRACE(
            absl::StrCat("function ", f, " at ", scale, ", result ", i));
        const auto error = [&](const Tensors& own) {
          return (own[i] - exact[i]).norm().item<double>();
        };
        EXPECT_TRUE(std::isfinite(error(actual)));
        // Rounded operands can give a query's weight to another key.
        if (GetParam().looseness > 1) continue;
        EXPECT_LE(error(actual),
                  30 * error(plain) +
                      kTolerance * exact[i].norm().item<double>() + kFloor);
      }
    }
  }
}

TEST_P(FusedKernelsTest, LeavesWithGradientBuffersAreAddedTo) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const Tensor gates = random_.Normal({1, 5}).set_requires_grad(true);
    const Tensors cores = {
        random_.Normal({1, 3, 5}).to(type).set_requires_grad(true),
        random_.Normal({5, 7, 2}).to(type).set_requires_grad(true)};
    const std::vector<CoreRun> runs = {{cores, {0, -1}}};
    FusedKernels().MergeCores(runs, gates)[0].sum().backward();
    const Tensor buffer = cores[1].grad();
    const Tensor once = buffer.clone();
    const Tensor again = FusedKernels().MergeCores(runs, gates)[0];
    EXPECT_EQ(again.grad_fn()->num_outputs(), 1);
    again.sum().backward();
    EXPECT_TRUE(Close(Widened(buffer), 2 * Widened(once), 0x1p-7));
  }
}

TEST_P(FusedKernelsTest, CrossEntropyInChunks) {
  // The last makes three chunks, and the first has nothing but padding.
  for (const auto& [rows, classes] : {std::pair(1, 1), {40, 3}, {600, 4099}}) {
    const Tensor labels =
        random_.Below(classes + 1, rows).sub_(1).clamp_max_(rows - 2);
    for (const bool bias : {false, true}) {
      ExpectMatch({random_.Normal({rows, 7}, 3), random_.Normal({classes, 7}),
                   random_.Normal({classes})},
                  [&](const Kernels& kernels, const Tensors& t) {
                    return kernels.CrossEntropy(
                        {t[0], t[1], bias ? t[2] : Tensor()}, labels);
                  });
    }
  }
}

TEST(ReferenceTest, ABoundOnTheRowsLengthChangesNothing) {
  Random random;
  const Tensor x = random.Normal({12, 6});
  const Dropout dropout{random.Below(1000, 12), 0.3};
  const auto attend = [&](int64_t longest) {
    return ReferenceKernels().Attention(
        x, x, x, {Longs({0, 2, 7, 7, 10}), 2, false, longest}, dropout);
  };
  EXPECT_TRUE(Close(attend(5), attend(0), 1e-6));
}

TEST_P(FusedKernelsTest, DropoutAndNorms) {
  for (const auto& [tokens, width] :
       {std::pair(1, 3), {5, 16}, {50, 37}, {200, 130}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " x ", width));
    const Dropout dropout = MakeDropout(tokens, tokens == 5 ? 0 : 0.25, 9);
    const Tensor x = random_.Normal({tokens, width});
    ExpectMatch({x}, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.Drop(t[0], dropout);
    });

    Tensors inputs = {x, 10 + random_.Normal({tokens, width})};
    AddNorm(inputs, width);
    ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.DropAddNorm(t[0], t[1], NormAtEnd(t), dropout);
    });

    inputs = {x, random_.Normal({11, width}), random_.Normal({2, width})};
    AddNorm(inputs, width);
    const Tensor positions = random_.Below(11, tokens);
    const Tensor types = random_.Below(2, tokens);
    ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
      return kernels.EmbeddingNorm(t[0], {t[1], positions}, {t[2], types},
                                   NormAtEnd(t), dropout);
    });
  }
}

TEST_P(FusedKernelsTest, TtmLookup) {
  for (const auto& [left_modes, rank, right_modes] :
       {std::tuple(1, 1, 1), {3, 1, 5}, {16, 24, 16}, {7, 33, 50}}) {
    for (const Tensor& ids :
         {random_.Below(130, 300), Longs({0, 129}), Longs({4, 4, 4, 4})}) {
      ExpectMatch({random_.Normal({12, left_modes, rank}),
                   random_.Normal({11, rank, right_modes})},
                  [&](const Kernels& kernels, const Tensors& t) {
                    return kernels.TtmLookup(t[0], t[1], ids, 130);
                  });
    }
  }
}

TEST_P(FusedKernelsTest, MergeCores) {
  const Tensors inputs = {
      random_.Normal({8, 20}),      random_.Normal({1, 3, 5}),
      random_.Normal({5, 7, 20}),   random_.Normal({20, 1, 1}),
      random_.Normal({1, 2, 17}),   random_.Normal({17, 2, 3, 9}),
      random_.Normal({9, 5, 2, 1}), random_.Normal({4, 6, 1}),
      random_.Normal({1, 4, 0}),    random_.Normal({0, 3, 0}),
      random_.Normal({7, 3, 6}),    random_.Normal({6, 4, 19}),
      random_.Normal({19, 5, 2})};
  ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
    const std::vector<CoreRun> runs = {{{t[1], t[2], t[3], t[4]}, {0, 1, 2, 3}},
                                       {{t[5], t[6]}, {4, -1}},
                                       {{t[7]}, {-1}},
                                       {{t[8], t[9]}, {-1, -1}},
                                       {{t[10], t[11], t[12]}, {5, 6, 7}}};
    Tensors products = kernels.MergeCores(runs, t[0]);
    EXPECT_EQ(products[3].sizes(), at::IntArrayRef({1, 12, 0}));
    for (Tensor& product : products) product = product.flatten();
    return at::cat(products);
  });
}

TEST_P(FusedKernelsTest, MergesMoreCoresThanOneLaunchHolds) {
  Tensors inputs = {random_.Normal({30, 3})};
  for (int core = 0; core < 60; ++core) {
    inputs.push_back(random_.Normal({3, 25, 3}));
  }
  ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
    std::vector<CoreRun> runs;
    runs.reserve(30);
    for (int64_t i = 0; i < 30; ++i) {
      runs.push_back({{t[2 * i + 1], t[2 * i + 2]}, {i, -1}});
    }
    return at::cat(kernels.MergeCores(runs, t[0]));
  });
}

TEST_P(FusedKernelsTest, AdamW) {
  for (const int64_t size : {1, 37, 30001}) {
    const Tensor start = random_.Normal({size});
    const auto buffers_of = [&](at::ScalarType type) {
      const Tensor values = start.to(type).clone();
      return AdamBuffers{values, values * 0, values * 0, values * 0};
    };
    const AdamBuffers actual = buffers_of(at::kFloat);
    const AdamBuffers expected = buffers_of(at::kDouble);
    for (const float step : {1.0F, 2.0F, 3.0F, 4.0F}) {
      actual.gradients.copy_(random_.Normal({size}));
      expected.gradients.copy_(actual.gradients);
      AdamSettings settings{
          at::tensor({0.1F / step, step, 0.7F, 0.01F}).to(test_device),
          step > 2 ? random_.Normal({size}) : Tensor(),
          0.9,
          0.999,
          1e-3,
          0.1};
      FusedKernels().AdamW(actual, settings);
      settings.controls = settings.controls.to(at::kDouble);
      ReferenceKernels().AdamW(expected, settings);
      EXPECT_TRUE(Close(actual.values, expected.values, 1e-5));
      EXPECT_TRUE(Close(actual.first_moments, expected.first_moments, 1e-5));
      EXPECT_TRUE(Close(actual.second_moments, expected.second_moments, 1e-5));
      EXPECT_FALSE(actual.gradients.any().item<bool>());
    }
  }
}

// Rounding errors would add up over steps, so each starts from the same state.
TEST_P(FusedKernelsTest, AdamWInEveryFormat) {
  using Type = std::optional<at::ScalarType>;
  constexpr at::ScalarType kBf16 = at::kBFloat16;
  const std::array<std::pair<at::ScalarType, Type>, 4> weight_types = {
      {{at::kFloat, {}}, {kBf16, {}}, {kBf16, kBf16}, {kBf16, at::kFloat}}};
  const std::array<std::pair<at::ScalarType, Type>, 4> moment_types = {
      {{at::kFloat, {}}, {kBf16, {}}, {kBf16, kBf16}, {at::kByte, {}}}};
  for (const int64_t size : {3, 9001}) {
    const auto zeros = [&](Type type) {
      return type ? at::full({size}, 0, *type).to(test_device) : Tensor();
    };
    const auto copy = [](const Tensor& t) {
      return t.defined() ? t.clone() : t;
    };
    for (const auto& [weight, rest] : weight_types) {
      for (const auto& [moment, low] : moment_types) {
        SCOPED_TRACE(
            c10::str(size, weight, rest.has_value(), moment, low.has_value()));
        const bool fp8 = moment == at::kByte;
        const AdamBuffers own{
            zeros(weight),
            zeros(weight),
            zeros(moment),
            zeros(moment),
            zeros(rest),
            zeros(low),
            fp8 ? at::full({Fp8Groups(size), kFp8Ranges}, 0.0F).to(test_device)
                : Tensor()};
        const auto weights = [](const AdamBuffers& b) {
          return StoredWeights{b.values, b.rest}.Read();
        };
        const auto moments = [&](const AdamBuffers& b, int64_t which) {
          const Tensor& stored =
              which == 0 ? b.first_moments : b.second_moments;
          return fp8 ? ReadFp8(stored, b.ranges.narrow(1, 2 * which, 2))
                     : Widened(stored);
        };
        StoredWeights{own.values, own.rest}.Write(random_.Normal({size}));
        for (const float step : {1.0F, 2.0F, 3.0F}) {
          own.gradients.copy_(random_.Normal({size}));
          const AdamBuffers expected{
              copy(own.values),        copy(own.gradients),
              copy(own.first_moments), copy(own.second_moments),
              copy(own.rest),          copy(own.second_low),
              copy(own.ranges)};
          const AdamSettings settings{
              at::tensor({0.002F, step, 0.7F, 0.01F}).to(test_device),
              random_.Normal({size}, 0.1),
              0.9,
              0.99,
              1e-3,
              0.1};
          const Tensor sums = FusedKernels().AdamW(own, settings);
          const Tensor wanted = ReferenceKernels().AdamW(expected, settings);
          // A value near a tie may round either way, so these are norms.
          const auto near = [](const Tensor& a, const Tensor& b, double part) {
            return ((a - b).norm() <= part * b.norm()).item<bool>();
          };
          EXPECT_TRUE(near(weights(own), weights(expected),
                           weight == kBf16 && !rest ? 3e-4 : 3e-5));
          EXPECT_TRUE(near(moments(own, 0), moments(expected, 0), 0.005));
          EXPECT_TRUE(near(moments(own, 1), moments(expected, 1), 0.005));
          EXPECT_FALSE(own.gradients.any().item<bool>());
          ASSERT_EQ(sums.defined(), weight == kBf16);
          if (!sums.defined()) continue;
          EXPECT_TRUE(Close(sums.slice(0, 0, kMoving),
                            wanted.slice(0, 0, kMoving), 0.02));
          EXPECT_TRUE(
              Close(sums.slice(0, kMoving), wanted.slice(0, kMoving), 0.01));
        }
      }
    }
  }
}

TEST_P(FusedKernelsTest, NanReachesTheOutput) {
  Tensors t = {random_.Normal({3, 20})};
  for (int i = 0; i < 4; ++i) AddLowRank(t, 20, 4, 20);
  AddNorm(t, 20);
  // These pass through the GELU and through the softmax only.
  t[2][1][17] = std::numeric_limits<float>::quiet_NaN();
  const Dropout none = MakeDropout(3, 0, 0);
  EXPECT_TRUE(FusedKernels()
                  .FeedForwardSublayer(t[0], LayerAt(t, 1), LayerAt(t, 4),
                                       NormAtEnd(t), none)
                  .isnan()
                  .all()
                  .item<bool>());
  EXPECT_TRUE(
      FusedKernels()
          .AttentionSublayer(
              t[0],
              {LayerAt(t, 1), LayerAt(t, 4), LayerAt(t, 7), LayerAt(t, 10)},
              NormAtEnd(t), {Longs({0, 3}), 2}, none, none)
          .isnan()
          .all()
          .item<bool>());
}

// A false alarm would send a job to the path that needs the most memory.
TEST_P(FusedKernelsTest, TheCheckAtAJobsStartHasRoomAboveTheNoise) {
  constexpr int64_t kTokens = 40;
  constexpr int64_t kWidth = 32;
  const AttentionLayout layout{Longs({0, 29, kTokens}), 2};
  const Dropout none = MakeDropout(kTokens, 0, 0);
  for (const double sharpness : {1, 3, 8}) {
    SCOPED_TRACE(sharpness);
    KernelErrors errors;
    const auto checked =
        MakeCheckedKernels(FusedKernels(), GetParam().rounding, errors);
    Tensors t = {random_.Normal({kTokens, kWidth}, sharpness)};
    for (int i = 0; i < 4; ++i) AddLowRank(t, kWidth, 8, kWidth);
    AddNorm(t, kWidth);
    checked->AttentionSublayer(
        t[0], {LayerAt(t, 1), LayerAt(t, 4), LayerAt(t, 7), LayerAt(t, 10)},
        NormAtEnd(t), layout, none, none);
    checked->FeedForwardSublayer(t[0], LayerAt(t, 1), LayerAt(t, 4),
                                 NormAtEnd(t), none);
    // One repeated token under rotary positions: only the values have a
    // gradient.
    const Tensor same = random_.Normal({1, kWidth}).repeat({kTokens, 1});
    checked->Attention(t[0], random_.Normal({kTokens, kWidth}), same, layout,
                       none);
    EXPECT_EQ(errors.size(), 3);
    for (const auto& [name, found] : errors) {
      EXPECT_LT(found.error, found.limit / 2) << name;
    }
  }
}

TEST(CheckedKernelsTest, AnErrorOfTwoPercentIsBeyondTf32sRounding) {
  class Skewed : public Reference {
    Tensor RmsNorm(const Tensor& x, const Tensor& weight,
                   double epsilon) const override {
      return 1.02 * Reference::RmsNorm(x, weight, epsilon);
    }
  } skewed;
  Random random;
  for (const double rounding : {kTf32Rounding, kBf16Rounding}) {
    KernelErrors errors;
    MakeCheckedKernels(skewed, rounding, errors)
        ->RmsNorm(random.Normal({9, 64}), random.Normal({64}), 1e-6);
    const KernelError& found = errors.at("rms_norm");
    EXPECT_EQ(found.error > found.limit, rounding == kTf32Rounding);
  }
}

INSTANTIATE_TEST_SUITE_P(EachBackend, FusedKernelsTest,
                         testing::ValuesIn(Backends()),
                         testing::PrintToStringParamName());

TEST(DropoutTest, KeepsTheStatedShareAndDiffersBySiteAndToken) {
  const Tensor ones = at::full({400, 500}, 1.0F);
  // Neighbouring seeds are the hardest case for a hash.
  const Tensor seeds = at::full({400}, 1, at::kLong).cumsum(0);
  const Tensor first = FusedKernels().Drop(ones, {seeds, 0.25, 0});
  const Tensor second = FusedKernels().Drop(ones, {seeds, 0.25, 1});
  const auto mean = [](const Tensor& x) { return x.mean().item<double>(); };
  // Each mean has a standard error of 0.002 or less.
  EXPECT_NEAR(mean((first == 0).to(at::kFloat)), 0.25, 0.005);
  EXPECT_NEAR(mean(first), 1, 0.01);
  EXPECT_NEAR(mean(first * second), 1, 0.01);
  EXPECT_NEAR(mean(first * first.roll(1, 0)), 1, 0.01);
  EXPECT_NEAR(mean(first * first.roll(1, 1)), 1, 0.01);
}

TEST(OperatorChecksTest, RefuseWhatWouldGoOutOfBounds) {
  Random random;
  const Tensor left = random.Normal({4, 2, 3});
  const Tensor right = random.Normal({4, 3, 2});
  for (const Kernels* kernels : {&FusedKernels(), &ReferenceKernels()}) {
    // Rows 13 to 15 are padding.
    EXPECT_THROW(kernels->TtmLookup(left, right, Longs({13}), 13), c10::Error);
    EXPECT_THROW(kernels->TtmLookup(left, right, Longs({-1}), 13), c10::Error);
  }
  const Tensor x = random.Normal({4, 6});
  const Dropout dropout{Longs({1, 2, 3, 4}), 0.1};
  for (const Tensor& offsets :
       {Longs({0, 5}), Longs({0, 3, 2}), Longs({1, 4})}) {
    EXPECT_THROW(FusedKernels().Attention(x, x, x, {offsets, 2}, dropout),
                 c10::Error);
  }
  EXPECT_THROW(FusedKernels().Attention(x, x.narrow(1, 0, 4), x.narrow(1, 0, 4),
                                        {Longs({0, 4}), 3}, dropout),
               c10::Error);
  EXPECT_THROW(FusedKernels().Rotate(x, x.narrow(1, 0, 4)), c10::Error);
  EXPECT_THROW(FusedKernels().Drop(x, {Longs({1}), 0.1}), c10::Error);
}

}  // namespace
}  // namespace rankfold
