// BF16 products and narrow activations on a CPU, against FP32.

#include "kernels/step_formats.h"

#include <set>

#include "gtest/gtest.h"
#include "kernels/checked_kernels.h"
#include "kernels/products.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

// Three bits of fraction.
constexpr double kFp8Rounding = 0x1p-4;

TEST(StepFormatsTest, ASavedActivationKeepsItsFormatsDigitsAtAnyScale) {
  Random random;
  for (const auto& [format, rounding] :
       {std::pair(SavedAs::kBf16, kBf16Rounding),
        {SavedAs::kFp8, kFp8Rounding}}) {
    const StepFormats formats({format});
    for (const int64_t columns : {32, 63, 64, 65, 200}) {
      const Tensor scales =
          at::tensor({0.0F, 1e-20F, 1.0F, 1e20F}).unsqueeze(1);
      const Tensor x = random.Normal({4, columns}) * scales;
      const Tensor saved = Saved(x);
      EXPECT_LE(saved.nbytes(),
                x.nbytes() * (format == SavedAs::kFp8 ? 0.29 : 0.5));
      // E4M3's smallest step is 4e-6 of a group's largest entry.
      const Tensor allowed = rounding * x.abs() + 2e-5 * scales;
      EXPECT_TRUE(((Restored(saved) - x).abs() <= allowed).all().item<bool>())
          << columns;
    }
  }
}

TEST(StepFormatsTest, OperatorsShareACopyUntilTheTensorChanges) {
  const Tensor x = Random().Normal({5, 40});
  EXPECT_TRUE(Saved(x).is_same(x));
  const StepFormats formats({SavedAs::kFp8});
  const Tensor first = Saved(x);
  EXPECT_TRUE(Saved(x).is_same(first));
  EXPECT_EQ(Saved(x, SavedAs::kBf16).scalar_type(), at::kBFloat16);
  x.mul_(2);
  EXPECT_TRUE(Close(Restored(Saved(x)), 2 * Restored(first), 1e-6));
}

TEST(StepFormatsTest, BatchesOfManySizesMakeFewShapes) {
  const StepFormats formats({SavedAs::kBf16});
  std::set<int64_t> shapes;
  for (int64_t rows = 3600; rows < 4400; rows += 7) {
    const Tensor padded = PaddedBf16(Random().Normal({rows, 3}));
    ASSERT_LE(padded.size(0), 1.04 * static_cast<double>(rows));
    ASSERT_FALSE(padded.slice(0, rows).any().item<bool>());
    shapes.insert(padded.size(0));
  }
  EXPECT_LE(shapes.size(), 12);
}

TEST(StepFormatsTest, OwnProductsAreLibTorchsForAnyLayout) {
  Random random;
  const auto either = [&](int64_t rows, int64_t columns, bool transposed) {
    return transposed
               ? random.Normal({columns, rows + 3}).t().narrow(0, 1, rows)
               : random.Normal({rows, columns + 3}).narrow(1, 1, columns);
  };
  for (const bool bf16 : {false, true}) {
    const StepFormats formats({.bf16_tiles = bf16, .own_products = true});
    const double tolerance = bf16 ? 4 * kBf16Rounding : 1e-5;
    for (const auto& [m, k, n] :
         {std::tuple(1, 1, 1), {7, 513, 3}, {1001, 33, 70}, {65, 257, 333}}) {
      for (const int layout : {0, 1, 2, 3}) {
        const Tensor a = either(m, k, (layout & 1) != 0);
        const Tensor b = either(k, n, (layout & 2) != 0);
        const Tensor expected = a.to(at::kDouble).mm(b.to(at::kDouble));
        const Tensor sum = Product(a, b);
        EXPECT_TRUE(Close(sum, expected, tolerance)) << m << " " << layout;
        AddProduct(a, b, sum);
        EXPECT_TRUE(Close(sum, 2 * expected, tolerance)) << m << " " << layout;
      }
    }
  }
}

TEST(StepFormatsTest, ALowRankChangeIsTheSameWhetherOrNotItIsFormed) {
  // The second has enough tokens to form it.
  for (const int64_t tokens : {3, 200}) {
    const auto differentiate = [&] {
      Random random;
      const Tensor x = random.Normal({tokens, 40}).set_requires_grad(true);
      const Tensor up = random.Normal({33, 5}).set_requires_grad(true);
      const Tensor bias = random.Normal({33}).set_requires_grad(true);
      const Tensor weight = random.Normal({33, 40});
      const Tensor y =
          LowRankChangedProduct(x, weight, bias, up, random.Normal({5, 40}));
      y.backward(random.Normal(y.sizes()));
      return std::vector{y.detach(), x.grad(), up.grad(), bias.grad()};
    };
    const std::vector<Tensor> expected = differentiate();
    const StepFormats formats({.own_products = true});
    const std::vector<Tensor> actual = differentiate();
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(Close(actual[i], expected[i], 1e-5)) << tokens << " " << i;
    }
  }
}

// Those of each trained matrix and core.
NamedTensors GradientsOf(const v1::Plan& plan, const Kernels& kernels) {
  const Corpus corpus = SmallCorpus(9, 0, plan);
  const Batch batch = Batch::From(Pack(corpus, corpus.train, 1, 0));
  Learner learner(TaskRecipe(plan), kernels);
  Network& network = learner.network();
  kernels
      .CrossEntropy(network.Forward(batch, /*training=*/true),
                    batch[field::kLabels])
      .backward();
  NamedTensors gradients;
  for (const Parameter& parameter : network.parameters().all()) {
    if (parameter.value.dim() < 2 || !parameter.value.grad().defined()) {
      continue;
    }
    gradients[parameter.name] = Widened(parameter.value.grad());
  }
  return gradients;
}

TEST(StepFormatsTest, AModelsGradientsAreTheReferencesWithinRounding) {
  struct Case {
    StepFormats::Choice formats;
    double rounding;
  };
  for (const char* task :
       {"", "task: TASK_MASKED_LM", "task: TASK_CAUSAL_LM"}) {
    for (const char* method :
         {"dense {}", "comera { max_rank: 6 }",
          "comera { max_rank: 64 order: 1 }", "lora { rank: 3 }",
          "low_rank_ipa { rank: 3 }"}) {
      const v1::Plan plan = Must(PlanOf(
          absl::StrCat(task,
                       " model { blocks: 2 width: 150 heads: 3 feed_forward: "
                       "201 dropout: 0.1 } data { max_length: 24 } method { ",
                       method, " }"),
          kSmallVocabulary));
      const NamedTensors expected = GradientsOf(plan, ReferenceKernels());
      for (const Case& c :
           {Case{{SavedAs::kFp32}, 0x1p-18},
            Case{{.own_products = true}, 0x1p-18},

            // A thin product has few terms, whose errors cancel less.
            Case{{SavedAs::kBf16, true, true, true}, 2 * kBf16Rounding},
            Case{{SavedAs::kBf16}, kBf16Rounding / 2},
            Case{{SavedAs::kBf16, true, true}, 2 * kBf16Rounding},
            Case{{SavedAs::kFp8}, kFp8Rounding / 4},
            Case{{SavedAs::kFp8, true, true}, kFp8Rounding / 4}}) {
        const StepFormats formats(c.formats);
        double worst = 0;
        for (const auto& [name, actual] : GradientsOf(plan, FusedKernels())) {
          const Tensor& wanted = expected.at(name);
          const auto error =
              ((actual - wanted).norm() / (wanted.norm() + 1e-20))
                  .item<double>();
          EXPECT_LE(error, 8 * c.rounding) << task << method << " " << name;
          worst = std::max(worst, error);
        }
        // The format is really in use.
        EXPECT_GT(worst, c.rounding / 100) << task << method;
      }
    }
  }
}

}  // namespace
}  // namespace rankfold
