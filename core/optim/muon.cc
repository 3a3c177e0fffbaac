#include "core/optim/muon.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/arithmetic.h"

namespace rankfold {
namespace {

using at::Tensor;

constexpr double kMomentum = 0.95;
// A step's spectral norm over the learning rate, so that the rate which suits
// AdamW's tensors suits these too.
constexpr double kMatrixGain = 4;
// For each core of a layer: the more there are, the less their steps add up.
constexpr double kGainPerCore = 4;

Tensor FrobeniusNorms(const Tensor& matrices) {
  return matrices.square().sum({1, 2}, /*keepdim=*/true).sqrt_().add_(1e-20);
}

Tensor CornerOf(const Tensor& stack, int64_t slot, const Tensor& like) {
  return stack.as_strided(like.sizes(), stack.strides().slice(1),
                          slot * stack.stride(0));
}

// Stacks matrices of about one shape, padded with zeros, so that many small
// cores take few operators. `visit` also gets their places in the list.
void ForEachStack(
    const std::vector<Tensor>& matrices,
    absl::FunctionRef<void(const Tensor&, const std::vector<size_t>&)> visit) {
  constexpr int64_t kMostEntries = 1 << 18;
  std::map<std::pair<int64_t, uint64_t>, std::vector<std::vector<size_t>>>
      alike;
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i].numel() == 0) continue;
    const int64_t rows = 16 * CeilDivide(matrices[i].size(0), 16);
    const uint64_t columns = std::bit_ceil<uint64_t>(matrices[i].size(1));
    auto& stacks = alike[{rows, columns}];
    if (stacks.empty() ||
        (stacks.back().size() + 1) * rows * columns > kMostEntries) {
      stacks.emplace_back();
    }
    stacks.back().push_back(i);
  }
  for (const auto& [shape, stacks] : alike) {
    for (const std::vector<size_t>& places : stacks) {
      int64_t rows = 0;
      int64_t columns = 0;
      for (const size_t i : places) {
        rows = std::max(rows, matrices[i].size(0));
        columns = std::max(columns, matrices[i].size(1));
      }
      const Tensor& first = matrices[places[0]];
      const Tensor stack =
          first.new_zeros({std::ssize(places), rows, columns},
                          at::promote_types(first.scalar_type(), at::kFloat));
      for (int64_t slot = 0; const size_t i : places) {
        CornerOf(stack, slot++, matrices[i]).copy_(matrices[i]);
      }
      visit(stack, places);
    }
  }
}

}  // namespace

Tensor Orthogonalise(const Tensor& matrices) {
  // Jordan's quintic, which is steep at 0 and leaves values from 0.7 to 1.2.
  constexpr int kIterations = 5;
  constexpr double kLinear = 3.4445;
  constexpr double kCubic = -4.7750;
  constexpr double kQuintic = 2.0315;
  Tensor x = matrices / FrobeniusNorms(matrices);
  for (int i = 0; i < kIterations; ++i) {
    const Tensor gram = x.bmm(x.mT());
    x = at::baddbmm(x, at::baddbmm(gram, gram, gram, kCubic, kQuintic), x,
                    kLinear);
  }
  return x;
}

// In a high power of the Gram matrix, the largest eigenvalue is nearly all.
// Unlike a power iteration this keeps no vector, which pruning would have to
// cut.
Tensor SpectralNorms(const Tensor& matrices) {
  const Tensor gram = matrices.bmm(matrices.mT());
  const Tensor size = FrobeniusNorms(gram);
  Tensor power = gram / size;
  for (int i = 0; i < 3; ++i) power = power.bmm(power);
  return (size * FrobeniusNorms(power).pow_(1.0 / 8)).sqrt_().flatten();
}

Muon::Muon(Role role, const Parameters& parameters)
    : role_(role), parameters_(parameters) {
  std::vector<int64_t> layers;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role != role) continue;
    members_.push_back(&parameter);
    layers.push_back(parameters.unfoldings().at(parameter.name).layer);
  }
  std::vector<double> gains;
  for (const Parameter* member : members_) {
    const Unfolding& own = parameters.unfoldings().at(member->name);
    const int64_t factors = std::ranges::count(layers, own.layer);
    factors_in_layer_.push_back(factors);
    gains.push_back((role == Role::kMuonCore
                         ? kGainPerCore * static_cast<double>(factors)
                         : kMatrixGain) *
                    std::sqrt(std::max(1.0, own.fan_ratio)));
  }
  const auto type =
      at::promote_types(members_[0]->value.scalar_type(), at::kFloat);
  const Tensor numbers = at::tensor(layers);
  gains_ = at::tensor(gains).to(parameters.device(), type);
  same_layer_ = (numbers.unsqueeze(1) == numbers).to(parameters.device(), type);
}

std::vector<Tensor> Muon::MatricesIn(const Tensor& flat) const {
  std::vector<Tensor> matrices;
  int64_t offset = 0;
  for (const Parameter* member : members_) {
    const Tensor& value = member->value;
    const int axes = parameters_.unfoldings().at(member->name).row_axes;
    const int64_t rows = c10::multiply_integers(value.sizes().slice(0, axes));
    const int64_t columns = c10::multiply_integers(value.sizes().slice(axes));
    matrices.push_back(
        rows <= columns
            ? flat.as_strided({rows, columns}, {columns, 1}, offset)
            : flat.as_strided({columns, rows}, {1, columns}, offset));
    offset += value.numel();
  }
  return matrices;
}

// A step of one core moves the layer's matrix by at most its size times the
// other cores' norms. So all of a layer's cores share the sum of those
// products.
Tensor Muon::StepSizes(const Tensor& values) const {
  if (role_ == Role::kMuonMatrix) return gains_;
  std::vector<Tensor> each(members_.size(), gains_.new_ones({}));
  ForEachStack(MatricesIn(values),
               [&](const Tensor& stack, const std::vector<size_t>& places) {
                 const Tensor own = SpectralNorms(stack);
                 for (int64_t slot = 0; const size_t i : places) {
                   each[i] = own[slot++];
                 }
               });
  const Tensor norms = at::stack(each).clamp_min_(1e-6);
  const Tensor reach =
      same_layer_.mv(norms.log()).exp_() * same_layer_.mv(norms.reciprocal());
  return gains_ / (reach + 1);
}

Tensor Muon::Direction(const Tensor& gradient_scale, double weight_decay,
                       const Penalties& penalties) const {
  const ParameterGroup& group = parameters_.group(role_);
  const Tensor direction = Widened(group.gradients).mul_(gradient_scale);
  if (penalties.l2.defined()) direction.addcmul_(group.values, penalties.l2);
  const Tensor& momentum = group.state[0];
  momentum.mul_(kMomentum).add_(direction);
  direction.add_(momentum, kMomentum);

  const Tensor sizes = StepSizes(group.values);
  const std::vector<Tensor> matrices = MatricesIn(direction);
  ForEachStack(matrices,
               [&](const Tensor& stack, const std::vector<size_t>& places) {
                 const Tensor steps = Orthogonalise(stack);
                 for (int64_t slot = 0; const size_t i : places) {
                   Tensor out = matrices[i];
                   at::mul_out(out, CornerOf(steps, slot++, out),
                               sizes[static_cast<int64_t>(i)]);
                 }
               });
  if (weight_decay > 0) {
    // It is the layer's matrix that decays, however many factors it has.
    const std::vector<Tensor> values = MatricesIn(group.values);
    for (size_t i = 0; i < values.size(); ++i) {
      matrices[i].add_(
          values[i], weight_decay / static_cast<double>(factors_in_layer_[i]));
    }
  }
  return direction;
}

}  // namespace rankfold
