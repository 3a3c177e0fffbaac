// COLLAGE's arithmetic and FP8 moments, against figures worked out by hand.

#include <ATen/ops/full.h>

#include <cmath>
#include <utility>

#include "core/optim/optimizer.h"
#include "kernels/kernels.h"
#include "kernels/number_formats.h"
#include "kernels/two_part.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using Pair = std::pair<double, double>;

Tensor Bf16(double value) { return at::full({1}, value, at::kBFloat16); }

Pair Parts(const TwoPart& x) {
  return {x.high.item<double>(), x.low.item<double>()};
}

Tensor Exact(const Tensor& x) { return x.to(at::kDouble); }
Tensor Exact(const TwoPart& x) { return Exact(x.high) + Exact(x.low); }

double WorstError(const TwoPart& actual, const Tensor& expected) {
  return (Exact(actual) / expected - 1).abs().max().item<double>();
}

// Of both signs, and over many powers of two.
Tensor Spread(Random& random) {
  return random.Normal({20000}) * random.Normal({20000}, 2).exp();
}

TEST(TwoPartTest, SumsAndProductsAreExact) {
  Random random;
  const Tensor a = Spread(random).to(at::kBFloat16);
  const Tensor b = Spread(random).to(at::kBFloat16);
  const Tensor ordered = a.abs() >= b.abs();
  EXPECT_TRUE(Exact(TwoSum(a, b)).equal(Exact(a) + Exact(b)));
  EXPECT_TRUE(Exact(Fast2Sum(a.where(ordered, b), b.where(ordered, a)))
                  .equal(Exact(a) + Exact(b)));
  EXPECT_TRUE(Exact(TwoProduct(a, b)).equal(Exact(a) * Exact(b)));

  const double tenth = 0.10009765625;
  EXPECT_EQ(Parts(Fast2Sum(Bf16(200), Bf16(0.1))), Pair(200, tenth));
  EXPECT_EQ(Parts(TwoSum(Bf16(0.1), Bf16(200))), Pair(200, tenth));
  EXPECT_EQ(Parts(Fast2Sum(Bf16(0.1), Bf16(200))), Pair(200, 0));
  EXPECT_EQ(Parts(TwoProduct(Bf16(1.0078125), Bf16(1.0078125))),
            Pair(1.015625, 0x1p-14));
}

TEST(TwoPartTest, SplitKeepsWhatBf16WouldLose) {
  const auto split = [](double x) { return Parts(Split(at::tensor({x}))); };
  EXPECT_EQ(split(0.999), Pair(1, -0.00099945068359375));
  EXPECT_EQ(split(0.99), Pair(0.98828125, 0.00171661376953125));
  EXPECT_EQ(split(0.95), Pair(0.94921875, 0.000782012939453125));
}

TEST(TwoPartTest, GrowScalingAndMulKeepTheirDigits) {
  Random random;
  const TwoPart a = Split(Spread(random));
  const TwoPart b = Split(Spread(random));
  const Tensor small = (a.high * random.Normal({20000}, 0.2).clamp(-0.49, 0.49))
                           .to(at::kBFloat16);
  EXPECT_LT(WorstError(Grow(a, small), Exact(a) + Exact(small)), 0x1p-15);
  EXPECT_LT(WorstError(Scaling(a, b.high), Exact(a) * Exact(b.high)), 0x1p-14);
  EXPECT_LT(WorstError(Mul(a, b), Exact(a) * Exact(b)), 0x1p-13);
}

TEST(TwoPartTest, SmallAdditionsAddUpToALimit) {
  const auto add = [](double term, int times, bool two_parts) {
    const StoredWeights weights{Bf16(1), two_parts ? Bf16(0) : Tensor()};
    for (int i = 0; i < times; ++i) weights.Add(at::full({1}, term));
    return Parts({weights.values, two_parts ? weights.rest : Bf16(0)});
  };
  EXPECT_EQ(add(0x1p-10, 1024, false), Pair(1, 0));
  EXPECT_EQ(add(0x1p-10, 1024, true), Pair(2, 0));
  EXPECT_EQ(add(0x1p-17, 1024, true), Pair(1, 0x1p-9));
  EXPECT_EQ(add(-0x1p-13, 1000, false), Pair(1, 0));
  const auto [high, low] = add(-0x1p-13, 1000, true);
  EXPECT_EQ(high + low, 0.8779296875);
}

// One weight that starts at 1, under a steady gradient.
struct Descent {
  const Kernels& kernels;
  bool two_parts;
  double gradient = 0;
  double second_moment = 0;
  double decay = 0;

  // The weight and the second moment.
  Pair After(int steps) const {
    const auto low = [&] { return two_parts ? Bf16(0) : Tensor(); };
    const AdamBuffers own{Bf16(1), Bf16(0), Bf16(0), Bf16(second_moment),
                          low(),   low()};
    for (int step = 1; step <= steps; ++step) {
      own.gradients.fill_(gradient);
      kernels.AdamW(own,
                    {at::tensor({1e-3F, static_cast<float>(step), 1.0F, 0.0F}),
                     Tensor(), 0.9, 0.999, 1e-8, decay});
    }
    return {StoredWeights{own.values, own.rest}.Read().item<double>(),
            StoredWeights{own.second_moments, own.second_low}
                .Read()
                .item<double>()};
  }
};

TEST(CollageTest, OnlyASecondMomentInTwoPartsFollowsItsTrueValue) {
  for (const Kernels* kernels : {&FusedKernels(), &ReferenceKernels()}) {
    EXPECT_EQ((Descent{*kernels, false, 0, 1}.After(1000).second), 1);
    EXPECT_EQ((Descent{*kernels, false, 1, 0}.After(5000).second), 0.5);
    EXPECT_NEAR((Descent{*kernels, true, 0, 1}.After(1000).second), 0.3677,
                0.0036);
    EXPECT_NEAR((Descent{*kernels, true, 1, 0}.After(5000).second), 0.9933,
                0.0099);
  }
}

TEST(CollageTest, OnlyAWeightInTwoPartsDecays) {
  for (const Kernels* kernels : {&FusedKernels(), &ReferenceKernels()}) {
    EXPECT_EQ((Descent{*kernels, false, 0, 0, 0.1}.After(1000).first), 1);
    EXPECT_NEAR((Descent{*kernels, true, 0, 0, 0.1}.After(1000).first), 0.9048,
                1e-3);
  }
}

TEST(CollageTest, DescentQualityRunsFromTheUpdatesLengthDownToNothing) {
  const auto describe = [](float start, const Tensor& rest, float scale) {
    const StoredWeights weights{at::full({3}, start, at::kBFloat16), rest};
    return DescribeDescent(
        weights.Add(at::tensor({3.0F, -4.0F, 0.0F}) * scale));
  };
  const v1::Descent exact = describe(8, {}, 1);
  EXPECT_EQ(exact.quality(), 5);
  EXPECT_EQ(exact.quality_ratio(), 1);
  EXPECT_EQ(exact.lost_ratio(), 0);

  const v1::Descent lost = describe(4096, {}, 1);
  EXPECT_EQ(lost.quality(), 0);
  EXPECT_EQ(lost.lost_ratio(), 1);

  const v1::Descent hidden = describe(4096, at::full({3}, 0, at::kBFloat16), 1);
  EXPECT_EQ(hidden.quality_ratio(), 1);
  EXPECT_EQ(hidden.lost_ratio(), 0);
  EXPECT_EQ(hidden.visible_quality_ratio(), 0);
  EXPECT_EQ(hidden.visible_lost_ratio(), 1);

  const v1::Descent still = describe(8, {}, 0);
  EXPECT_EQ(still.quality(), 0);
  EXPECT_EQ(still.quality_ratio(), 1);
}

TEST(CollageTest, ALongBuffersSampledDescentIsCloseToTheWhole) {
  const auto descent = [](const Kernels& kernels) {
    Random random;
    const auto normal = [&] {
      return random.Normal({400'001}).to(at::kBFloat16);
    };
    return kernels.AdamW(
        {normal(), normal(), normal() * 0, normal() * 0},
        {at::tensor({1e-3F, 1.0F, 1.0F, 0.0F}), Tensor(), 0.9, 0.999, 1e-8, 0});
  };
  EXPECT_TRUE(
      descent(FusedKernels()).allclose(descent(ReferenceKernels()), 0.02));
}

TEST(Fp8Test, RangeExpansionGivesANarrowGroupMoreDigits) {
  const auto stored = [](const Tensor& exact) {
    const Tensor codes = exact.new_zeros(exact.sizes(), at::kByte);
    const Tensor ranges = exact.new_zeros({Fp8Groups(exact.numel()), 2});
    WriteFp8(exact, codes, ranges);
    return ReadFp8(codes, ranges);
  };
  const auto error = [](const Tensor& actual, const Tensor& exact) {
    return (actual / exact - 1).abs().mean().item<double>();
  };
  const Tensor moments = Random().Normal({300}, 0.3).exp() * 1e-9;
  const Tensor scaled = moments * (kFp8Most / moments.max());
  EXPECT_LT(error(stored(moments), moments),
            error(scaled.to(at::kFloat8_e4m3fn).to(at::kFloat), scaled) / 4);

  for (const float constant : {0.0F, -3e-20F}) {
    EXPECT_TRUE(Close(stored(at::full({130}, constant)),
                      at::full({130}, constant), 1e-6));
  }
  // Only 0 becomes 0.
  EXPECT_TRUE((stored(at::tensor({1.0F, 1e-30F, 0.0F})) > 0)
                  .equal(Longs({1, 1, 0}) > 0));
}

}  // namespace
}  // namespace rankfold
