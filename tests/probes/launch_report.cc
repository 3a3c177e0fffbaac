// Prints, as JSON, what a GPU launches for one step of `encoder-6` at batch 32.
// No kernel runs: the launches are listed, and LibTorch's operators counted.

#include <iostream>
#include <numeric>
#include <vector>

#include "kernels/gpu/gpu_kernels.h"
#include "nlohmann/json.hpp"
#include "tests/simulated_gpu/tape.h"
#include "tests/support/small_job.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer's hook.
extern "C" const char* __asan_default_options() { return "detect_leaks=0"; }

int main() {
  using namespace rankfold;  // NOLINT(google-build-using-namespace)
  constexpr int kRows = 32;
  constexpr int kTokens = 128;
  constexpr int kMultiprocessors = 132;
  // The spec of gpu-check's timings.
  const v1::Plan plan = Must(
      PlanOf("model { preset: 'encoder-6' } data { max_length: 128 } "
             "method { comera { target_ratio: 1 gate_learning_rate: 1e-3 } } "
             "training { batch_size: 32 } precision: PRECISION_BF16_MIXED"));
  std::vector<int32_t> tokens(kTokens);
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::vector<Example> rows(kRows,
                                  {.length = kTokens, .first_length = kTokens});
  Corpus corpus = SmallCorpus(1, 0, plan);
  corpus.tokens = tokens;
  const Batch batch = Batch::From(Pack(corpus, rows, 1, 0));

  std::vector<fused::cuda::LaunchRecord> launches;
  const auto kernels =
      MakeGpuKernels({nullptr, kMultiprocessors, &launches},
                     {.bf16_products = true, .saved = SavedAs::kBf16});
  Learner learner(TaskRecipe(plan), *kernels);
  const Tape tape([&] { learner.Step(batch); });
  nlohmann::json report = {{"operators", tape.launches()}};
  for (const auto& [kernel, blocks, threads, shared_bytes, cost] : launches) {
    report["launches"].push_back({{"kernel", kernel},
                                  {"blocks", blocks},
                                  {"threads", threads},
                                  {"shared_bytes", shared_bytes},
                                  {"flops", cost.flops},
                                  {"bytes", cost.bytes}});
  }
  std::cout << report << '\n';
}
