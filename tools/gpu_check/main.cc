// main tf32|bf16 BATCH...: prints a line of JSON for each check and timing.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>

#include "kernels/checked_kernels.h"
#include "kernels/graph/step_runner.h"
#include "tools/gpu_check/device.h"
#include "tools/gpu_check/encoder.h"

namespace rankfold::gpu_check {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

EncoderShape ShapeFor(const Accelerator& gpu) {
  // The host stand-in is a thousand times slower than a GPU.
  if (gpu.device().is_cpu()) {
    return {2, 2, 9, 16, 20, 5, 4, {6, 4}, {7, 5}, {3, 2, 2, 2}, {2, 3, 2, 2}};
  }
  return {6,           12, 128,        512,          30522,
          30,          32, {12, 8, 8}, {16, 16, 12}, {16, 20, 10, 10},
          {4, 4, 8, 6}};
}

void Report(const std::string& check, double error, double tolerance) {
  std::cout << R"({"check": ")" << check << R"(", "error": )"
            << (error < 1e30 ? error : 1e30) << R"(, "tolerance": )"
            << tolerance << "}\n";
}

// What the encoder does not use, at the sizes of a block of llama-60m.
void CallDecoderKernels(const Kernels& kernels, at::Device device) {
  const int64_t scale = device.is_cpu() ? 1 : 16;
  const int64_t width = 32 * scale;
  const int64_t tokens = 20 * scale;
  at::Generator generator = at::detail::createCPUGenerator(1);
  const auto normal = [&](int64_t rows, int64_t columns) {
    return at::empty({rows, columns})
        .normal_(0, 1 / std::sqrt(rows), generator)
        .to(device);
  };
  const auto layer = [&](int64_t in, int64_t out) {
    return LowRank{normal(in, 4 * scale), normal(4 * scale, out)};
  };
  const Tensor ids = at::arange(tokens).to(device);
  const Tensor x =
      kernels.RmsNorm(normal(tokens, width), normal(1, width)[0], 1e-6);
  const Tensor shared =
      kernels.Rotate(x.narrow(1, 0, width / 2), normal(tokens, width / 8));
  kernels.Attention(
      x, shared, shared,
      {.offsets = at::tensor({int64_t{0}, tokens / 3, tokens}).to(device),
       .heads = 8,
       .causal = true},
      {ids, 0.1});
  kernels.GatedFeedForward(x, layer(width, 86 * scale),
                           layer(width, 86 * scale), layer(86 * scale, width));
  kernels.CrossEntropy({x, normal(100 * tokens, width)}, ids);
}

void CheckKernels(Accelerator& gpu, double tolerance) {
  KernelErrors errors;
  const auto kernels = MakeCheckedKernels(FusedKernels(), errors);
  for (const bool general : {false, true}) {
    Encoder encoder(ShapeFor(gpu), *kernels, gpu.device(), general);
    for (const int64_t seed : {1, 2}) {
      Tensors batch = encoder.Batch(3, seed, /*ragged=*/true);
      for (Tensor& input : batch) input = input.to(gpu.device());
      encoder.AsTrainable().step(batch);
      encoder.HalveRanks();
    }
  }
  CallDecoderKernels(*kernels, gpu.device());
  for (const auto& [name, error] : errors) Report(name, error, tolerance);
}

// The rate changes at every step, and two graphs share each arena.
void CheckGraphs(Accelerator& gpu) {
  const auto movement = [&](bool graphs, int steps) {
    Encoder encoder(ShapeFor(gpu), FusedKernels(), gpu.device());
    StepRunner runner(gpu, encoder.AsTrainable(), graphs);
    for (int step = 0; step < 8; ++step) {
      if (step == 4) {
        runner.DropGraphs();
        encoder.HalveRanks();
      }
      if (step >= steps) continue;
      runner.Submit(encoder.Batch(2 - step % 2, step, /*ragged=*/true));
    }
    runner.DropGraphs();
    return encoder.values();
  };
  const Tensor eager = movement(false, 8);
  Report(
      "replayed against eager steps, across a rank change",
      ((movement(true, 8) - eager).norm() / (eager - movement(false, 0)).norm())
          .item<double>(),
      0.05);
}

void Time(Accelerator& gpu, int64_t rows) {
  gpu.ReleaseMemory();
  gpu.ResetPeak();
  const EncoderShape shape = ShapeFor(gpu);
  Encoder encoder(shape, FusedKernels(), gpu.device());
  StepRunner runner(gpu, encoder.AsTrainable(), /*graphs=*/true);
  const Tensors batch = encoder.Batch(rows, 1, /*ragged=*/false);
  const int steps = gpu.device().is_cpu() ? 1 : 20;
  std::vector<double> rounds;
  for (int round = 0; round < 5; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; ++step) runner.Submit(batch);
    TORCH_CHECK(
        runner.Collect(/*wait=*/true).back().isfinite().all().item<bool>(),
        "the model diverged, so its time means nothing");
    const std::chrono::duration<double> took =
        std::chrono::steady_clock::now() - start;
    rounds.push_back(took.count() / steps);
  }
  std::ranges::sort(rounds);
  std::cout << R"({"batch": )" << rows << R"(, "step_seconds": )" << rounds[2]
            << R"(, "peak_bytes": )" << gpu.MeasureMemory().peak_bytes
            << R"(, "blocks": )" << shape.blocks << R"(, "heads": )"
            << shape.heads << R"(, "width": )"
            << c10::multiply_integers(shape.width) << R"(, "hidden": )"
            << c10::multiply_integers(shape.hidden) << R"(, "tokens": )"
            << shape.tokens << R"(, "positions": )" << shape.positions
            << R"(, "vocabulary": )" << shape.vocabulary << "}\n";
}

}  // namespace
}  // namespace rankfold::gpu_check

int main(int argc, char** argv) {
  using namespace rankfold;  // NOLINT(google-build-using-namespace)
  if (argc < 2) return 2;
  const bool bf16 = argv[1] == std::string("bf16");
  std::cout << std::unitbuf;
  const auto gpu = gpu_check::Open(bf16 ? fused::cuda::Operands::kBf16
                                        : fused::cuda::Operands::kTf32);
  // BF16 has three bits fewer than TF32.
  gpu_check::CheckKernels(*gpu, kTf32KernelTolerance * (bf16 ? 8 : 1));
  gpu_check::CheckGraphs(*gpu);
  for (int i = 2; i < argc; ++i) gpu_check::Time(*gpu, std::stoi(argv[i]));
}
