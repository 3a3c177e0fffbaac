// The reference, dropout's rule, and the checks around the kernels.

#include <ATen/ops/full.h>

#include "kernels/checked_kernels.h"
#include "kernels/reference/reference_kernels.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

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

TEST(ResidualTest, ItsSumIsNeverBf16) {
  const Tensor one = at::full({1}, 1, at::kBFloat16);
  EXPECT_EQ(AddResidual(one / 1024, one).item<double>(), 1 + 1.0 / 1024);
}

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
