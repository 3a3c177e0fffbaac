// The path of LibTorch's own operators, against the reference.

#include <ATen/Context.h>
#include <ATen/ops/ones.h>

#include <functional>

#include "core/train/kernel_choice.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/simulated_gpu/tape.h"
#include "tests/support/small_job.h"
#include "tests/support/tensors.h"

namespace rankfold {
namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Kernels&, const Tensors&)>;

// In the output and in every input's gradient.
void ExpectLikeTheReference(const Tensors& inputs, const Function& function) {
  const auto differentiate = [&](const Kernels& kernels, at::ScalarType type) {
    Tensors leaves;
    for (const Tensor& input : inputs) {
      leaves.push_back(input.to(type).clone().set_requires_grad(true));
    }
    const Tensor output = function(kernels, leaves);
    output.backward(Random().Normal(output.sizes()).to(type));
    Tensors results = {output.detach()};
    for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
  const Tensors actual = differentiate(LibraryKernels(), at::kFloat);
  const Tensors expected = differentiate(ReferenceKernels(), at::kDouble);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(Close(actual[i], expected[i], 2e-5, 1e-6)) << i;
  }
}

int64_t CountLines(const Tape& tape, std::string_view start) {
  return std::ranges::count_if(tape.lines(), [&](const std::string& line) {
    return line.starts_with(start);
  });
}

TEST(LibraryTest, AttendsWithinRowsOfAnyLength) {
  Random random;
  // Two empty rows, and three tokens of no row.
  const Tensor offsets = Longs({0, 1, 8, 8, 13, 13});
  for (AttentionLayout layout :
       {AttentionLayout{.longest = 7}, AttentionLayout{},
        AttentionLayout{.first_only = true, .longest = 9},
        AttentionLayout{.longest = 7, .causal = true}}) {
    layout.offsets = offsets;
    layout.heads = 4;
    const int64_t queries = layout.first_only ? 5 : 16;
    const Dropout none{random.Below(9, queries)};
    for (const int64_t key_width : {20, 10, 5}) {
      ExpectLikeTheReference(
          {random.Normal({queries, 20}), random.Normal({16, key_width}),
           random.Normal({16, key_width})},
          [&](const Kernels& kernels, const Tensors& t) {
            return kernels.Attention(t[0], t[1], t[2], layout, none);
          });
    }
  }
}

// Trains of six cores whose ranks differ and may be 0, and one of two cores.
// The gates come last.
Tensors UnevenCores(int trains) {
  Random random;
  Tensors cores;
  for (int train = 0; train < trains; ++train) {
    const Tensor ranks = random.Below(6, 5) + (train == 1 ? 0 : 1);
    for (int64_t k = 0, left = 1; k < 6; ++k) {
      const int64_t right = k == 5 ? 1 : ranks[k].item<int64_t>();
      cores.push_back(random.Normal({left, 2 + k % 3, right}));
      left = train == 1 && k == 3 ? 0 : right;
      if (left == 0) cores.back() = cores.back().narrow(2, 0, 0);
    }
  }
  cores.push_back(random.Normal({1, 4, 3, 5}));
  cores.push_back(random.Normal({5, 7, 1}));
  cores.push_back(random.Normal({std::ssize(cores), 6}));
  return cores;
}

std::vector<CoreRun> RunsOf(const Tensors& inputs) {
  std::vector<CoreRun> runs;
  const int64_t cores = std::ssize(inputs) - 1;
  for (int64_t i = 0; i < cores; ++i) {
    if (i % 3 == 0 || i == cores - 1) runs.emplace_back();
    runs.back().cores.push_back(inputs[i]);
    runs.back().gate_rows.push_back(i % 6 == 5 || i == cores - 1 ? -1 : i);
  }
  return runs;
}

TEST(LibraryTest, MergesUnevenlyPrunedTrains) {
  ExpectLikeTheReference(
      UnevenCores(7), [](const Kernels& kernels, const Tensors& t) {
        Tensors merged = kernels.MergeCores(RunsOf(t), t.back());
        for (Tensor& product : merged) product = product.flatten();
        return at::cat(merged);
      });
}

TEST(LibraryTest, MoreTrainsTakeNoMoreProducts) {
  const auto products = [](int trains) {
    const Tensors inputs = UnevenCores(trains);
    const Tape tape(
        [&] { LibraryKernels().MergeCores(RunsOf(inputs), inputs.back()); });
    return CountLines(tape, "aten::bmm") + CountLines(tape, "aten::mm");
  };
  EXPECT_GE(products(40), 4);
  // A middle rank of 1 makes a batch of its own.
  EXPECT_LE(products(40), 6);
}

TEST(LibraryTest, DropoutKeepsTheMeanAndDrawsAnew) {
  const Kernels& kernels = LibraryKernels();
  const Tensor ones = at::ones({400, 32});
  const Dropout dropout{Random().Below(99, 400), 0.25};
  const AttentionLayout layout{.offsets = Longs({0, 150, 400}), .heads = 2};
  for (const auto& draw : std::vector<std::function<Tensor()>>{
           [&] { return kernels.Drop(ones, dropout); },
           [&] {
             return kernels.Attention(ones, ones, ones, layout, dropout);
           }}) {
    at::manual_seed(1);
    const Tensor first = draw();
    EXPECT_NEAR(first.mean().item<double>(), 1, 0.02);
    EXPECT_FALSE(first.equal(draw()));
  }
}

// Six steps on the same rows, which are padded as for a graph.
Tensor LossesOf(const v1::Plan& plan, const Kernels& kernels) {
  const Corpus corpus = SmallCorpus(8, 0, plan);
  Learner learner(TaskRecipe(plan), kernels);
  const EventSink ignore = [](const v1::Event&) {};
  learner.BetweenSteps(0, ignore);
  Tensors losses;
  for (int step = 0; step < 6; ++step) {
    std::vector<Batch> passes;
    for (const auto rows : MicroBatches(
             corpus.train, plan.spec().training().micro_batch_size())) {
      PackedBatch packed = Pack(corpus, rows, 1, 0);
      packed.PadTo(9, 128);
      passes.push_back(Batch::From(packed));
    }
    losses.push_back(learner.Step(passes).detach().view({1}));
    learner.BetweenSteps(step + 1, ignore);
  }
  return at::cat(losses);
}

std::vector<v1::Plan> EveryFamilyAndMethod() {
  const std::string run = " training { batch_size: 8 max_steps: 12 } ";
  std::vector<v1::Plan> plans = SaverPlans(run, /*sparse=*/false);
  for (const char* precision : {"PRECISION_FP32", "PRECISION_BF16_MIXED"}) {
    const std::string rest = absl::StrCat(run, "precision: ", precision);
    std::ranges::copy(OtherSmallPlans(rest), std::back_inserter(plans));
    for (const char* comera : {"max_rank: 6", "max_rank: 14 order: 1",
                               "max_rank: 6 layers: ['!*.query']"}) {
      plans.push_back(
          SmallPlan(absl::StrCat("method { comera { ", comera, " } }", rest)));
    }
  }
  return plans;
}

TEST(LibraryTest, EveryFamilyAndMethodLearnsAsOnTheReference) {
  for (v1::Plan& plan : EveryFamilyAndMethod()) {
    SCOPED_TRACE(plan.spec().ShortDebugString());
    plan.mutable_spec()->mutable_model()->set_dropout(0);
    const Kernels& kernels = LibraryKernels(LibraryOptionsOf(plan.spec()));
    const Tensor expected = LossesOf(plan, ReferenceKernels());
    const Tensor actual = LossesOf(plan, kernels);
    EXPECT_TRUE(Close(actual, expected, kernels.bf16_products() ? 2e-2 : 1e-3));
    // A loss that hardly moves would hide a wrong gradient.
    EXPECT_TRUE(Close(actual - actual[0], expected - expected[0],
                      kernels.bf16_products() ? 0.1 : 0.02, 1e-3));
  }
}

TEST(LibraryTest, TheBf16PrecisionsMultiplyInBf16) {
  for (const char* method :
       {"dense {}", "lora { rank: 3 }", "comera { max_rank: 4 order: 1 }"}) {
    for (const char* precision : {"PRECISION_FP32", "PRECISION_COLLAGE_PLUS"}) {
      const v1::Plan plan = SmallLlama(
          absl::StrCat("method { ", method, " } precision: ", precision));
      const Corpus corpus = SmallCorpus(4, 0, plan);
      const Batch batch = Batch::From(Pack(corpus, corpus.train, 1, 0));
      Learner learner(TaskRecipe(plan),
                      LibraryKernels(LibraryOptionsOf(plan.spec())));
      const Tape tape([&] { learner.Step(batch); });
      const bool fp32 = plan.spec().precision() == v1::PRECISION_FP32;
      const std::string used = fp32 ? "Float" : "BFloat16";
      EXPECT_GT(CountLines(tape, "aten::mm " + used), 20) << method;
      for (const std::string product : {"aten::mm ", "aten::addmm_ "}) {
        EXPECT_EQ(CountLines(tape, product), CountLines(tape, product + used))
            << method;
      }
    }
  }
}

TEST(LibraryTest, RecomputationDrawsTheSameDropout) {
  for (const char* precision : {"PRECISION_FP32", "PRECISION_BF16_MIXED"}) {
    v1::Plan plan = SmallPlan(
        absl::StrCat("method { dense {} } training { batch_size: 8 max_steps: "
                     "12 recompute: true } precision: ",
                     precision),
        /*dropout=*/0.4);
    const Kernels& kernels = LibraryKernels(LibraryOptionsOf(plan.spec()));
    const Tensor recomputed = LossesOf(plan, kernels);
    plan.mutable_spec()->mutable_training()->set_recompute(false);
    EXPECT_TRUE(Close(recomputed, LossesOf(plan, kernels), 1e-5));
  }
}

}  // namespace
}  // namespace rankfold
