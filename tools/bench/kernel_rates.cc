// kernel_rates THREADS: the arithmetic that the fused feed-forward and
// attention kernels do in a second, beside that of a large matrix product.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/mkldnn_linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>

#include <array>
#include <functional>

#include "absl/strings/str_format.h"
#include "kernels/operators/devices.h"
#include "tools/bench/timing.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// Those of encoder-6 at batch 32.
constexpr int64_t kLength = 128;
constexpr int64_t kTokens = 32 * kLength;
constexpr int64_t kHidden = 3072;
constexpr int64_t kHeads = 12;
constexpr int64_t kRank = 30;

constexpr int64_t kSquare = 2048;
constexpr int kRounds = 21;

struct Contender {
  const char* name;
  // What a backward pass computes again is not counted, nor any activation.
  int64_t multiplications;
  double target;
  std::function<void()> run;
  Timings timings;

  double Rate() {
    return 2e-9 * static_cast<double>(multiplications) /
           timings.MedianSeconds();
  }
};

// Random matrices that live as long as this.
class Matrices {
 public:
  Matrix operator()(int64_t rows, int64_t columns, double deviation = 1) {
    held_.push_back(at::randn({rows, columns}) * deviation);
    return {held_.back().data_ptr<float>(), rows, columns, columns};
  }

 private:
  std::vector<Tensor> held_;
};

Contender FeedForwardKernel(const Passes& passes, Matrices& random) {
  const auto thin = [&] { return random(kTokens, kRank); };
  const FeedForward layer{thin(), random(kRank, kHidden, 0.2),
                          random(1, kHidden).data, random(kHidden, kRank)};
  const FeedForwardGradients gradients{thin(), random(kRank, kHidden),
                                       random(1, kHidden),
                                       random(kHidden, kRank)};
  return {"Feed-forward", 3 * kTokens * 2 * kRank * kHidden, 0.6,
          [=, &passes, output = thin(), incoming = thin()] {
            passes.Forward(layer, output);
            passes.Backward(layer, incoming, gradients);
          }};
}

Contender AttentionKernel(const Passes& passes, Matrices& random) {
  const auto thin = [&] { return random(kTokens, kRank); };
  const auto scoring = [&] { return random(kRank + 1, kHeads * kRank, 0.03); };
  const auto mixing = [&] { return random(kHeads * (kRank + 1), kRank); };
  const Tensor offsets = at::arange(0, kTokens + 1, kLength, at::kLong);
  const Tensor seeds = at::arange(kTokens, at::kLong);
  const RankAttention layer{
      thin(),
      thin(),
      thin(),
      scoring(),
      mixing(),
      kHeads,
      {{offsets.data_ptr<int64_t>(), static_cast<size_t>(offsets.numel())}},
      {seeds.data_ptr<int64_t>(), 0.1}};
  const RankAttentionGradients gradients{thin(), thin(), thin(), scoring(),
                                         mixing()};
  return {"Attention", 3 * kTokens * kHeads * 2 * kRank * (kLength + kRank),
          0.45,
          [=, &passes, output = thin(), incoming = thin(),
           held = std::array{offsets, seeds}] {
            passes.Forward(layer, output);
            passes.Backward(layer, incoming, gradients);
          }};
}

bool Measure() {
  const Tensor square = at::randn({kSquare, kSquare});
  Tensor product = square.clone();
  const Tensor opaque = square.to_mkldnn();
  const Passes& passes = PassesFor(square);
  Matrices random;
  constexpr int64_t kCube = kSquare * kSquare * kSquare;
  std::array contenders = {
      Contender{"MKL's product", kCube, 0,
                [&] { at::mm_out(product, square, square); }},
      Contender{"oneDNN's product", kCube, 0,
                [&] { at::mkldnn_linear(opaque, opaque); }},
      FeedForwardKernel(passes, random), AttentionKernel(passes, random)};
  // They are interleaved, so that other load slows all alike.
  for (int round = 0; round < kRounds; ++round) {
    for (Contender& one : contenders) one.timings.Time(one.run);
  }
  const double best = std::max(contenders[0].Rate(), contenders[1].Rate());
  absl::PrintF(
      "FP32 on %d threads\n\n| | Time | GFLOP/s | Of the better product "
      "|\n|---|--:|--:|--:|\n",
      at::get_num_threads());
  bool met = true;
  for (Contender& one : contenders) {
    absl::PrintF("| %s | %.1f ms | %.0f | %.0f%% |\n", one.name,
                 1e3 * one.timings.MedianSeconds(), one.Rate(),
                 100 * one.Rate() / best);
    met &= one.Rate() >= one.target * best;
  }
  absl::PrintF("\n60%% for the feed-forward kernel, 45%% for attention: %s.\n",
               met ? "met" : "MISSED");
  return met;
}

}  // namespace
}  // namespace rankfold::fused

int main(int argc, char** argv) {
  if (!rankfold::StartBenchmark(argc, argv)) return 2;
  return rankfold::fused::Measure() ? 0 : 1;
}
