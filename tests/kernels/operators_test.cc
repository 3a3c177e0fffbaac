// The kernels outside a block.

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/function.h>

#include <array>
#include <optional>
#include <utility>

#include "kernels/number_formats.h"
#include "kernels/stored_numbers.h"
#include "tests/kernels/kernel_fixture.h"

namespace rankfold {
namespace {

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

TEST_P(FusedKernelsTest, LeavesWithGradientBuffersAreAddedTo) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const Tensor gates = random_.Normal({1, 5}).set_requires_grad(true);
    const Tensors cores = {
        random_.Normal({1, 3, 5}).to(type).set_requires_grad(true),
        random_.Normal({5, 7, 2}).to(type).set_requires_grad(true)};
    const std::vector<CoreRun> runs = {{cores, {0, -1}}};
    Fused().MergeCores(runs, gates)[0].sum().backward();
    const Tensor buffer = cores[1].grad();
    const Tensor once = buffer.clone();
    const Tensor again = Fused().MergeCores(runs, gates)[0];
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

TEST_P(FusedKernelsTest, DropoutAndNorms) {
  for (const auto& [tokens, wanted] :
       {std::pair(1, 3), {5, 16}, {50, 37}, {200, 130}, {20, 1020}}) {
    const int64_t width = Width(wanted);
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

// Stacked, as a click model has them. A single row's gradient is then a view.
TEST_P(FusedKernelsTest, LookupsOfOneRowAndInAPlainTable) {
  const Tensor id = Longs({5});
  const Tensors inputs = {random_.Normal({7, 1, 3}), random_.Normal({1, 3, 6}),
                          random_.Normal({4, 2, 3}), random_.Normal({2, 3, 3})};
  ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
    return at::stack({kernels.TtmLookup(t[0], t[1], id, 6),
                      kernels.TtmLookup(t[2], t[3], id, 6)},
                     1);
  });
  // A GPU would stop at an assertion.
  if (!id.is_cpu()) return;
  EXPECT_THROW(Fused().TtmLookup(inputs[0], inputs[1], id, 5), c10::Error);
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
  constexpr int64_t kRuns = 140;
  Tensors inputs = {random_.Normal({kRuns, 3})};
  for (int core = 0; core < 2 * kRuns; ++core) {
    inputs.push_back(random_.Normal({3, 5, 3}));
  }
  ExpectMatch(inputs, [&](const Kernels& kernels, const Tensors& t) {
    std::vector<CoreRun> runs;
    runs.reserve(kRuns);
    for (int64_t i = 0; i < kRuns; ++i) {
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
      Fused().AdamW(actual, settings);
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
          const Tensor sums = Fused().AdamW(own, settings);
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

INSTANTIATE_TEST_SUITE_P(EachBackend, FusedKernelsTest,
                         testing::ValuesIn(Backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rankfold
