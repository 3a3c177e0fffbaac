#include "core/io/first_token_twin.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/zeros.h>

#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

// Beside the mean times this, the first token's own vector is lost in rounding.
constexpr double kMeanGain = 1 << 22;
// So near zero, tanh is linear.
constexpr double kTanhGain = 1.0 / (1 << 12);

}  // namespace

void ToFirstTokenPooling(v1::Plan& plan, NamedTensors& tensors) {
  const Head mean = GraphOf(plan).head;
  v1::ModelSpec& model = *plan.mutable_spec()->mutable_model();
  model.clear_pooling();
  model.set_blocks(model.blocks() + 1);
  plan = DensePlan(std::move(plan));
  const ModelGraph graph = GraphOf(plan);
  const auto take = [&](const std::string& name) {
    return tensors.extract(name).mapped();
  };
  const at::Tensor gains = take(mean.norm->name + ".weight");
  const at::Tensor shifts = take(mean.norm->name + ".bias");
  const at::Tensor weight = take(mean.output->name + ".weight");
  const at::Tensor bias = take(mean.output->name + ".bias");
  for (const auto& [name, shape] : ExportedTensors(graph, plan, {})) {
    if (!tensors.contains(name)) tensors[name] = at::zeros(shape);
  }

  const TransformerBlock& block = graph.transformer()->blocks.back();
  const at::Tensor identity = at::eye(graph.width);
  tensors[block.value.name + ".weight"] = identity;
  tensors[block.attention_output.name + ".weight"] = identity * kMeanGain;
  // Large too, so that the second norm's epsilon changes nothing.
  tensors[block.attention_norm.name + ".weight"].fill_(1 / kTanhGain);
  tensors[block.feed_forward_norm.name + ".weight"].fill_(1);

  // A normalised entry is within the root of the width, so a ReLU passes it
  // after that much is added.
  const Head& head = graph.head;
  const bool relu = head.activation == Head::Activation::kRelu;
  const double gain = relu ? 1 : kTanhGain;
  const double lift = relu ? std::ceil(std::sqrt(graph.width)) : 0;
  tensors[head.dense->name + ".weight"] = identity * gain;
  tensors[head.dense->name + ".bias"].fill_(lift);
  const at::Tensor folded = weight * gains;
  tensors[head.output->name + ".weight"] = folded / gain;
  tensors[head.output->name + ".bias"] =
      bias + weight.mv(shifts) - folded.sum(1) * lift;
}

}  // namespace rankfold
