#include "core/layers/parameters.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <map>
#include <utility>

#include "common/hash.h"

namespace rankfold {
namespace {

// Copies one tensor of each member, if it has one yet, into a flat buffer, and
// replaces it by its view.
at::Tensor Flatten(const std::vector<Parameter*>& members,
                   absl::FunctionRef<at::Tensor&(Parameter&)> tensor_of) {
  int64_t size = 0;
  for (const Parameter* member : members) size += member->value.numel();
  at::Tensor flat = at::zeros({size}, members.front()->value.options());
  int64_t offset = 0;
  for (Parameter* member : members) {
    const at::Tensor view = flat.narrow(0, offset, member->value.numel())
                                .view(member->value.sizes());
    offset += view.numel();
    at::Tensor& tensor = tensor_of(*member);
    if (tensor.defined()) view.copy_(tensor.detach());
    tensor = view.detach();
  }
  return flat;
}

}  // namespace

Parameters::Parameters(int64_t seed, at::Device device)
    : generator_(at::detail::createCPUGenerator(Mix64(seed))),
      device_(device) {}

Parameter& Parameters::Add(std::string name, Role role,
                           const at::Tensor& value) {
  return all_.emplace_back(Parameter{std::move(name), role, value.to(device_)});
}

Parameter& Parameters::AddNormal(std::string name, Role role,
                                 at::IntArrayRef shape, double deviation) {
  return Add(std::move(name), role,
             at::empty(shape).normal_(0, deviation, generator_));
}

Parameter& Parameters::AddUniform(std::string name, int64_t size,
                                  double bound) {
  return Add(std::move(name), Role::kVector,
             at::empty({size}).uniform_(-bound, bound, generator_));
}

Parameter& Parameters::AddConstant(std::string name, int64_t size,
                                   double value) {
  return Add(std::move(name), Role::kVector, at::full({size}, value));
}

void Parameters::Slice(Parameter& parameter,
                       absl::FunctionRef<at::Tensor(const at::Tensor&)> slice) {
  parameter.value = slice(parameter.value.detach());
  for (at::Tensor& state : parameter.state) state = slice(state);
}

void Parameters::Pack() {
  std::map<Role, std::vector<Parameter*>> by_role;
  for (Parameter& parameter : all_) {
    parameter.state.resize(state_count_);
    by_role[parameter.role].push_back(&parameter);
  }
  // The views keep each old buffer alive only until it has been copied.
  groups_.clear();
  for (const auto& [role, members] : by_role) {
    ParameterGroup& group = groups_.emplace_back(ParameterGroup{role});
    group.values =
        Flatten(members, [](Parameter& p) -> at::Tensor& { return p.value; });
    for (int i = 0; i < state_count_; ++i) {
      group.state.push_back(Flatten(
          members, [i](Parameter& p) -> at::Tensor& { return p.state[i]; }));
    }
    // Autograd adds in place to a gradient that is already defined.
    group.gradients = Flatten(members, [](Parameter& p) -> at::Tensor& {
      return p.value.set_requires_grad(true).mutable_grad();
    });
  }
}

}  // namespace rankfold
