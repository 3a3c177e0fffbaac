// The logits exist only a chunk at a time. The gradients are made in the same
// pass, because forming the logits again would cost a third more.

#include <ATen/TensorOperators.h>
#include <ATen/ops/mm.h>

#include "kernels/kernels.h"
#include "kernels/operators/cpu_cross_entropy.h"
#include "kernels/operators/views.h"

namespace rankfold::fused {
namespace {

using at::Tensor;

// `wanted` has the fields of WantedGradients.
Tensors CrossEntropy(at::TensorList t, at::IntArrayRef wanted,
                     at::ArrayRef<double>) {
  const LazyLogits logits{t.at(0), t.at(1), t.at(2)};
  const bool any = wanted.at(0) != 0;
  const bool of_weight = wanted.at(1) != 0;
  if (HasCpuPasses(t[0])) {
    return CpuCrossEntropy(logits, t.at(3),
                           {any, of_weight, wanted.at(2) != 0});
  }
  const Tensor counted = (t.at(3) >= 0).unsqueeze(1).to(logits.weight.dtype());
  const Tensor shares = counted / counted.sum().clamp_min(1);
  const Tensor labels = t[3].clamp_min(0).unsqueeze(1);
  Tensor loss = shares.new_zeros({});
  const Tensor features =
      any ? EmptyLike(logits.features) : loss.new_empty({0});
  const Tensor weight =
      of_weight ? ZerosLike(logits.weight) : loss.new_empty({0});
  const Tensor bias = ZerosLike(logits.bias);
  for (int64_t begin = 0; begin < labels.size(0); begin += logits.Chunk()) {
    const auto some = [&](const Tensor& all) {
      return all.slice(0, begin, begin + logits.Chunk());
    };
    const Tensor logs = logits.FormChunk(begin).log_softmax(1);
    loss -= (logs.gather(1, some(labels)) * some(shares)).sum();
    if (!any) continue;
    // The floor keeps denormal numbers, which are slow, out of the products.
    const Tensor gradient = logs.clamp_min_(-50)
                                .exp_()
                                .mul_(some(shares))
                                .scatter_add_(1, some(labels), -some(shares));
    Tensor own = some(features);
    at::mm_out(own, gradient, logits.weight);
    if (of_weight) weight.addmm_(gradient.t(), some(logits.features));
    bias.add_(gradient.sum(0));
  }
  return {loss, features, weight, bias};
}

Tensors CrossEntropyBackward(at::TensorList t, at::IntArrayRef,
                             at::ArrayRef<double>) {
  return {t.at(0) * t.at(3), t[1] * t[3], t[2] * t[3]};
}

const Registration kCrossEntropy("cross_entropy", CrossEntropy,
                                 CrossEntropyBackward);

}  // namespace
}  // namespace rankfold::fused
