// The halves of a block, and attention.

#include <array>
#include <limits>

#include "tests/kernels/kernel_fixture.h"

namespace rankfold {
namespace {

TEST_P(FusedKernelsTest, FeedForwardSublayer) {
  struct Case {
    int64_t tokens, width, hidden, in_rank, out_rank;
    double dropout;
  };
  for (Case c : std::vector<Case>{{1, 5, 3, 1, 1, 0},
                                  {7, 17, 65, 3, 9, 0.3},
                                  {49, 33, 130, 30, 17, 0.1},
                                  {150, 64, 128, 16, 32, 0},
                                  {803, 19, 70, 24, 1, 0.1},
                                  {401, 9, 301, 5, 6, 0},
                                  {13, 81, 7, 70, 49, 0.5},
                                  {70, 600, 40, 32, 63, 0.1},
                                  {20, 1024, 20, 31, 2, 0.1},
                                  {9, 12, 20, 0, 4, 0.1},
                                  {9, 12, 20, 4, 0, 0.1}}) {
    SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, rank ", c.in_rank));
    c.width = Width(c.width);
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
          {{0, 40, 60}, 64, 1, 64, {31, 30, 29, 28}, 0},
          {{0, 4, 9}, 9, 2, 4, {0, 0, 3, 2}, 0.1},
          {{0, 4, 9}, 9, 2, 4, {3, 2, 0, 0}, 0.1}};
}

TEST_P(FusedKernelsTest, AttentionSublayer) {
  const auto expect_match = [&](const AttentionCase& c, int dense) {
    for (const bool first_only : {false, true}) {
      SCOPED_TRACE(absl::StrCat(c.tokens, " tokens, dense ", dense,
                                ", first only ", first_only));
      const int64_t width = c.heads * Width(c.head_width, c.heads);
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
  constexpr int64_t kWidth = 16;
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
    EXPECT_EQ(attended.use_count() == 1 && attended.storage().use_count() == 1,
              &kernels == &Fused());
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
      const int64_t head = 2 * Width((c.head_width + 1) / 2, 2 * c.heads);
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
      // A GPU's plain attention is LibTorch's.
      if (f == 1 && &Fused() != &FusedKernels()) continue;
      const auto run = [&](const Kernels& kernels, at::ScalarType type) {
        return Differentiate(functions[f], kernels, inputs, type);
      };
      const Tensors exact = run(ReferenceKernels(), at::kDouble);
      const Tensors plain = run(ReferenceKernels(), at::kFloat);
      const Tensors actual = run(Fused(), at::kFloat);
      for (size_t i = 0; i < exact.size(); ++i) {
        SCOPED_TRACE(
            absl::StrCat("function ", f, " at ", scale, ", result ", i));
        const auto error = [&](const Tensors& own) {
          return (own[i] - exact[i]).norm().item<double>();
        };
        EXPECT_TRUE(std::isfinite(error(actual)));
        // Rounded operands can give a query's weight to another key.
        if (GetParam().looseness > 1 && f < 3 && scale > 1) continue;
        EXPECT_LE(error(actual),
                  GetParam().looseness *
                      (30 * error(plain) +
                       kTolerance * exact[i].norm().item<double>() + kFloor));
      }
    }
  }
}

TEST_P(FusedKernelsTest, NanReachesTheOutput) {
  Tensors t = {random_.Normal({3, 24})};
  for (int i = 0; i < 4; ++i) AddLowRank(t, 24, 4, 24);
  AddNorm(t, 24);
  // These pass through the GELU and through the softmax only.
  t[2][1][17] = std::numeric_limits<float>::quiet_NaN();
  const Dropout none = MakeDropout(3, 0, 0);
  EXPECT_TRUE(Fused()
                  .FeedForwardSublayer(t[0], LayerAt(t, 1), LayerAt(t, 4),
                                       NormAtEnd(t), none)
                  .isnan()
                  .all()
                  .item<bool>());
  EXPECT_TRUE(
      Fused()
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
        MakeCheckedKernels(Fused(), GetParam().rounding, errors);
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

}  // namespace
}  // namespace rankfold
