#include "core/optim/entry_rule.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/job_states.h"
#include "kernels/number_formats.h"

namespace rankfold {
namespace {

using at::Tensor;
using Cut = absl::FunctionRef<Tensor(const Tensor&)>;

// Adds up `work` over pieces of flat tensors, so that their FP32 copies are
// small. The pieces are few enough for a graph.
Tensor SumOverPieces(int64_t size, absl::FunctionRef<Tensor(Cut)> work) {
  const int64_t length = std::max<int64_t>(1 << 18, size / 64 + 1);
  Tensor sum;
  for (int64_t begin = 0; begin == 0 || begin < size; begin += length) {
    const Tensor term = work([&](const Tensor& flat) {
      return flat.defined() ? flat.slice(0, begin, begin + length) : flat;
    });
    sum = sum.defined() ? sum + term : term;
  }
  return sum;
}

}  // namespace

Tensor Descend(const Entries& entries, const Controls& controls,
               double weight_decay) {
  const StoredWeights& all = entries.weights;
  Tensor descent = SumOverPieces(all.values.numel(), [&](Cut cut) {
    const StoredWeights weights{cut(all.values), cut(all.rest)};
    const Tensor direction =
        Widened(cut(entries.gradients)) * controls.gradient_scale;
    if (weight_decay > 0) direction.add_(weights.Read(), weight_decay);
    return weights.Add(direction.mul_(-controls.rate));
  });
  entries.gradients.zero_();
  return descent;
}

EntryRule::EntryRule(v1::OptimizerSpec spec, v1::Precision precision,
                     const Kernels& kernels)
    : spec_(std::move(spec)), precision_(precision), kernels_(kernels) {}

std::vector<at::ScalarType> EntryRule::StateTypes(
    at::ScalarType weights) const {
  if (!HasAdamMoments(spec_)) return {};
  if (spec_.fp8_moments()) return {at::kByte, at::kByte};
  if (weights != at::kBFloat16) return {weights, weights};
  if (precision_ == v1::PRECISION_BF16_MIXED) return {at::kFloat, at::kFloat};
  if (precision_ == v1::PRECISION_COLLAGE_PLUS) {
    return {weights, weights, weights};
  }
  return {weights, weights};
}

Tensor EntryRule::AddRanges(Parameters& parameters, const std::string& name,
                            int64_t entries) const {
  if (!spec_.fp8_moments()) return {};
  return parameters.AddBuffer(name + ".ranges",
                              {Fp8Groups(entries), kFp8Ranges});
}

Tensor EntryRule::Apply(const Entries& entries, const Controls& controls,
                        double weight_decay, const Penalties& penalties) const {
  if (spec_.kind() == v1::OptimizerSpec::KIND_SGD) {
    return Descend(entries, controls, weight_decay);
  }
  const Tensor l2 =
      penalties.l2.defined() ? penalties.l2 : controls.rate.new_zeros({});
  return kernels_.AdamW(
      {.values = entries.weights.values,
       .gradients = entries.gradients,
       .first_moments = entries.state[0],
       .second_moments = entries.state[1],
       .rest = entries.weights.rest,
       .second_low = entries.state.size() > 2 ? entries.state[2] : Tensor(),
       .ranges = entries.ranges},
      {.controls = at::stack(
           {controls.rate, controls.step, controls.gradient_scale, l2}),
       .pull = penalties.pull,
       .beta1 = spec_.beta1(),
       .beta2 = spec_.beta2(),
       .epsilon = spec_.epsilon(),
       .weight_decay = weight_decay});
}

Tensor SumOfSquares(const Tensor& contiguous) {
  const Tensor flat = contiguous.view(-1);
  if (flat.scalar_type() != at::kBFloat16) return flat.dot(flat);
  return SumOverPieces(flat.numel(), [&](Cut cut) {
    const Tensor piece = Widened(cut(flat));
    return piece.dot(piece);
  });
}

}  // namespace rankfold
