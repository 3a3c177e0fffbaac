#include "core/schema/model_size.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/schema/arithmetic.h"
#include "core/schema/weight_formats.h"

namespace rankfold {

LayerRanks InitialRanks(const v1::Plan& plan) {
  LayerRanks ranks;
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (layer.format() == v1::LayerPlan::FORMAT_DENSE) continue;
    ranks[layer.name()].assign(layer.ranks().begin(), layer.ranks().end());
  }
  return ranks;
}

int LeastRank(const v1::LayerPlan& layer, int min_rank) {
  // An embedding has no bias to fall back on.
  return std::max(min_rank,
                  layer.format() == v1::LayerPlan::FORMAT_TTM ? 1 : 0);
}

std::string CoreName(const std::string& layer, size_t core) {
  return absl::StrCat(layer, ".cores.", core);
}

TensorShapes ExportedTensors(const ModelGraph& graph, const v1::Plan& plan,
                             const LayerRanks& ranks) {
  TensorShapes tensors = graph.OtherTensors();
  const std::set<std::string> transposed = graph.TransposedWeights();
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (layer.bias()) tensors[layer.name() + ".bias"] = {layer.columns()};
    if (layer.format() == v1::LayerPlan::FORMAT_DENSE) {
      // PyTorch stores a linear layer as (outputs, inputs).
      tensors[layer.name() + ".weight"] =
          layer.embedding() || transposed.contains(layer.name() + ".weight")
              ? Shape{layer.rows(), layer.columns()}
              : Shape{layer.columns(), layer.rows()};
      continue;
    }
    const std::vector<Shape> cores = CoreShapes(layer, ranks.at(layer.name()));
    for (size_t k = 0; k < cores.size(); ++k) {
      tensors[CoreName(layer.name(), k)] = cores[k];
    }
  }
  return tensors;
}

bool StoresWhole(const v1::Plan& plan, const std::string& name) {
  return std::ranges::count(plan.adapter().trained_tensors(), name) > 0;
}

TensorShapes StoredTensors(const v1::Plan& plan, TensorShapes exported) {
  if (!plan.has_adapter()) return exported;
  std::erase_if(exported, [&](const auto& tensor) {
    return !StoresWhole(plan, tensor.first);
  });
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (layer.has_update_rank() &&
        !StoresWhole(plan, layer.name() + ".weight")) {
      exported[layer.name() + kAdapterDown] = {layer.update_rank(),
                                               layer.rows()};
      exported[layer.name() + kAdapterUp] = {layer.columns(),
                                             layer.update_rank()};
    }
  }
  return exported;
}

v1::ModelSize MeasureModel(const ModelGraph& graph, const v1::Plan& plan,
                           const LayerRanks& ranks) {
  const TensorShapes tensors = ExportedTensors(graph, plan, ranks);
  int64_t parameters = 0;
  for (const auto& [name, shape] : tensors) parameters += Product(shape);
  int64_t cores = 0;
  int64_t replaced = 0;
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (layer.format() == v1::LayerPlan::FORMAT_DENSE) continue;
    replaced += layer.rows() * layer.columns();
    for (const Shape& core : CoreShapes(layer, ranks.at(layer.name()))) {
      cores += Product(core);
    }
  }
  v1::ModelSize size;
  size.set_parameters(parameters);
  size.set_dense_parameters(plan.has_untrimmed()
                                ? plan.untrimmed().parameters()
                                : parameters - cores + replaced);
  size.set_compression_ratio(static_cast<double>(size.dense_parameters()) /
                             static_cast<double>(parameters));
  size.set_core_parameters(cores);
  if (cores > 0) {
    size.set_tensorised_compression_ratio(static_cast<double>(replaced) /
                                          static_cast<double>(cores));
  }
  if (!ranks.empty() && HasArithmeticEstimate(graph)) {
    size.set_estimated_speedup(
        static_cast<double>(OriginalCost(graph, plan)) /
        static_cast<double>(CostPerToken(graph, plan, ranks)));
  }
  size.set_model_bytes(
      FileBytes(StoredTensors(plan, tensors), plan.spec().output().weights()));
  return size;
}

}  // namespace rankfold
