#ifndef RANKFOLD_CORE_LAYERS_PARAMETERS_H_
#define RANKFOLD_CORE_LAYERS_PARAMETERS_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace rankfold {

// Parameters with one role share a learning rate and penalties.
enum class Role : uint8_t { kMatrix, kVector, kCore, kEmbeddingCore, kGate };

struct Parameter {
  std::string name;
  Role role;
  // An autograd leaf. Pack replaces it, so hold the Parameter, not the tensor.
  at::Tensor value;
  // The optimizer's tensors, each shaped like `value`.
  std::vector<at::Tensor> state;
};

// Undefined for null, as for a layer that has no bias.
inline at::Tensor ValueOf(const Parameter* parameter) {
  return parameter == nullptr ? at::Tensor() : parameter->value;
}

// Flat buffers, of which the parameters of one role are views.
struct ParameterGroup {
  Role role;
  at::Tensor values, gradients;
  std::vector<at::Tensor> state;
};

// Owns a model's parameters, their gradients and the optimizer's state.
class Parameters {
 public:
  // Values are drawn on the CPU, so they are the same for every device.
  explicit Parameters(int64_t seed, at::Device device = at::kCPU);

  // The references stay valid. Values are drawn in the order of the calls.
  Parameter& Add(std::string name, Role role, const at::Tensor& value);
  Parameter& AddNormal(std::string name, Role role, at::IntArrayRef shape,
                       double deviation);
  Parameter& AddUniform(std::string name, int64_t size, double bound);
  Parameter& AddConstant(std::string name, int64_t size, double value);

  // Applies `slice` to a parameter's value and to its optimizer state alike.
  // Pack must follow.
  static void Slice(Parameter& parameter,
                    absl::FunctionRef<at::Tensor(const at::Tensor&)> slice);

  // Gives every parameter `count` zeroed state tensors, from the next Pack.
  void RequireState(int count) { state_count_ = count; }

  // Moves all parameters into new flat buffers, with zero gradients.
  void Pack();

  at::Device device() const { return device_; }
  const std::deque<Parameter>& all() const { return all_; }
  const std::vector<ParameterGroup>& groups() const { return groups_; }

 private:
  at::Generator generator_;
  at::Device device_;
  int state_count_ = 0;
  std::deque<Parameter> all_;
  std::vector<ParameterGroup> groups_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_LAYERS_PARAMETERS_H_
