// optimizer_step THREADS: times one collage_plus update beside the same
// arithmetic in PyTorch's operators, and beside PyTorch's fused FP32 AdamW.

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>

#include <array>
#include <cmath>
#include <functional>

#include "absl/strings/str_format.h"
#include "kernels/kernels.h"
#include "kernels/two_part.h"
#include "tools/bench/timing.h"

namespace rankfold {
namespace {

using at::Tensor;

constexpr double kRate = 1e-3;
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;
constexpr double kDecay = 0.1;

// Only the kernel also zeroes the gradients and measures the descent.
struct Contender {
  AdamBuffers buffers;
  std::function<void(AdamBuffers&)> update;
  Timings timings;
};

AdamBuffers NewBuffers(int64_t size, at::ScalarType type) {
  const Tensor values = (at::randn({size}) * 0.02).to(type);
  return {values, values * 0, values * 0, values * 0, values * 0, values * 0};
}

void InTheKernel(AdamBuffers& buffers) {
  FusedKernels().AdamW(
      buffers, {at::tensor({static_cast<float>(kRate), 1.0F, 1.0F, 0.0F}),
                Tensor(), kBeta1, kBeta2, kEpsilon, kDecay});
}

// In pieces that fit the cache, which is the faster way.
void InOperators(AdamBuffers& buffers) {
  constexpr int64_t kPiece = 1 << 17;
  const TwoPart beta2 = Split(at::tensor({kBeta2})[0]);
  for (int64_t begin = 0; begin < buffers.values.numel(); begin += kPiece) {
    const auto cut = [&](const Tensor& all) {
      return all.slice(0, begin, begin + kPiece);
    };
    const Tensor gradient = cut(buffers.gradients);
    const Tensor first = cut(buffers.first_moments).lerp_(gradient, 1 - kBeta1);
    const TwoPart second =
        Grow(Mul({cut(buffers.second_moments), cut(buffers.second_low)}, beta2),
             gradient.square().mul_(1 - kBeta2));
    const Tensor root = (second.high / (1 - kBeta2)).sqrt_().add_(kEpsilon);
    const Tensor change = (cut(buffers.values) * (-kRate * kDecay))
                              .addcdiv_(first, root, -kRate / (1 - kBeta1));
    const TwoPart weights =
        Grow({cut(buffers.values), cut(buffers.rest)}, change);
    cut(buffers.second_moments).copy_(second.high);
    cut(buffers.second_low).copy_(second.low);
    cut(buffers.values).copy_(weights.high);
    cut(buffers.rest).copy_(weights.low);
  }
}

void InFusedFp32(AdamBuffers& buffers) {
  at::_fused_adamw_({buffers.values}, {buffers.gradients},
                    {buffers.first_moments}, {buffers.second_moments}, {},
                    {at::ones({})}, kRate, kBeta1, kBeta2, kDecay, kEpsilon,
                    /*amsgrad=*/false, /*maximize=*/false);
}

// Prints a row, and returns whether it meets the targets.
bool Measure(const char* model, int64_t size, int rounds) {
  std::array contenders = {
      Contender{NewBuffers(size, at::kBFloat16), InTheKernel},
      Contender{NewBuffers(size, at::kBFloat16), InOperators},
      Contender{NewBuffers(size, at::kFloat), InFusedFp32}};
  const Tensor gradients = at::randn({size}) * 1e-3;
  // They are interleaved, so that other load slows all alike.
  for (int round = 0; round < rounds; ++round) {
    for (Contender& one : contenders) {
      one.buffers.gradients.copy_(gradients);
      one.timings.Time([&] { one.update(one.buffers); });
    }
  }
  const auto median = [&](int index) {
    return 1000 * contenders[index].timings.MedianSeconds();
  };
  absl::PrintF("| %s | %d | %.2f ms | %.2f ms (%.1fx) | %.2f ms (%.2fx) |\n",
               model, size, median(0), median(1), median(1) / median(0),
               median(2), median(2) / median(0));
  return median(1) >= 3 * median(0) && median(2) >= median(0);
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) {
  if (!rankfold::StartBenchmark(argc, argv)) return 2;
  absl::PrintF(
      "One AdamW update on %d threads\n\n| Size of | Parameters | collage_plus "
      "| In PyTorch's operators | PyTorch's fused FP32 "
      "|\n|---|--:|--:|--:|--:|\n",
      at::get_num_threads());
  const bool small = rankfold::Measure("llama-tiny", 857'216, 201);
  const bool large = rankfold::Measure("llama-60m", 58'073'600, 11);
  absl::PrintF("\n3x the operators' speed, and no slower than FP32: %s.\n",
               small && large ? "met" : "MISSED");
  return small && large ? 0 : 1;
}
