#ifndef RANKFOLD_TESTS_KERNELS_KERNEL_FIXTURE_H_
#define RANKFOLD_TESTS_KERNELS_KERNEL_FIXTURE_H_

#include <cmath>
#include <functional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/kernels.h"
#include "tests/kernels/backends.h"
#include "tests/support/tensors.h"

// Tests a fused kernel against its FP64 reference, in values and gradients, on
// each backend that the test program links.

namespace rankfold {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Kernels&, const Tensors&)>;

// FP32 rounds by 6e-8, and these sums have up to 1e5 terms of mixed sign. The
// floor serves gradients that cancel to 0, such as the key bias's.
inline constexpr double kTolerance = 5e-5;
inline constexpr double kFloor = 2e-5;

class FusedKernelsTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override { undo_ = GetParam().select(); }
  void TearDown() override {
    if (undo_) undo_();
  }

  static const Kernels& Fused() { return GetParam().kernels(); }

  // The least width from `wanted` up that reaches the backend's kernels, as
  // one of so many `parts`.
  static int64_t Width(int64_t wanted, int64_t parts = 1) {
    while (wanted * parts % GetParam().width_unit != 0) ++wanted;
    return wanted;
  }

  // The output, then each input's gradient.
  static Tensors Differentiate(const Function& function, const Kernels& kernels,
                               Tensors inputs, at::ScalarType type) {
    for (Tensor& input : inputs) {
      input = input.to(type).clone().set_requires_grad(true);
    }
    const Tensor output = function(kernels, inputs).to(type);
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
    const Tensors actual = Differentiate(function, Fused(), inputs, at::kFloat);
    const double looseness = GetParam().looseness;
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(i == 0 ? "the output" : absl::StrCat("gradient ", i - 1));
      EXPECT_TRUE(Close(actual[i], expected[i], kTolerance * looseness,
                        kFloor * looseness));
    }
    if (!GetParam().repeats) return;
    const Tensors again = Differentiate(function, Fused(), inputs, at::kFloat);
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

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_KERNELS_KERNEL_FIXTURE_H_
