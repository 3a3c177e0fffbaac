#include "core/optim/adamw.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <utility>

namespace rankfold {

using at::Tensor;

AdamW::AdamW(v1::OptimizerSpec spec, int64_t total_steps,
             Parameters& parameters, const Kernels& kernels)
    : spec_(std::move(spec)),
      total_steps_(total_steps),
      parameters_(parameters),
      kernels_(kernels) {
  parameters.RequireState(2);
  parameters.Pack();
  rate_ = parameters.groups().front().values.new_zeros({});
  step_ = rate_.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

Tensor AdamW::ClipScale() const {
  if (spec_.max_gradient_norm() == 0) return rate_.new_ones({});
  Tensor squares = rate_.new_zeros({});
  for (const ParameterGroup& group : parameters_.groups()) {
    squares += group.gradients.dot(group.gradients);
  }
  return (squares.rsqrt() * spec_.max_gradient_norm()).clamp_max(1);
}

void AdamW::Update(const UpdateTerms& terms) {
  step_ += 1;
  const int64_t warmup = spec_.warmup_steps();
  const Tensor rising = step_ / std::max<int64_t>(warmup, 1);
  const Tensor falling =
      (total_steps_ + 1 - step_) / std::max<int64_t>(total_steps_ - warmup, 1);
  rate_.copy_(rising.minimum(falling).clamp(0, 1) * spec_.learning_rate());

  Tensor scale = ClipScale();
  if (terms.loss_weight.defined()) scale *= terms.loss_weight;
  const Tensor step = step_.to(rate_.dtype());
  const Tensor zero = rate_.new_zeros({});
  for (const ParameterGroup& group : parameters_.groups()) {
    const auto found = terms.groups.find(group.role);
    const UpdateTerms::Group own =
        found == terms.groups.end() ? UpdateTerms::Group() : found->second;
    const bool decays =
        group.role != Role::kVector && group.role != Role::kGate;
    kernels_.AdamW(
        {group.values, group.gradients, group.state[0], group.state[1]},
        {.controls = at::stack({rate_ * own.rate_scale, step, scale,
                                own.l2.defined() ? own.l2 : zero}),
         .pull = own.pull,
         .beta1 = spec_.beta1(),
         .beta2 = spec_.beta2(),
         .epsilon = spec_.epsilon(),
         .weight_decay = decays ? spec_.weight_decay() : 0});
  }
}

}  // namespace rankfold
