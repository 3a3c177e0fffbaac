#include "core/infer/network.h"

#include <map>
#include <string>
#include <utility>

#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

// A core's rows are the axes nearer to the layer's inputs, so that the layer's
// spectral norm is at most the product of its cores'.
std::map<std::string, Unfolding> UnfoldingsOf(const ModelGraph& graph,
                                              const v1::Plan& plan) {
  std::map<std::string, Unfolding> all;
  for (int i = 0; i < plan.layers_size(); ++i) {
    const v1::LayerPlan& layer = plan.layers(i);
    if (!MuonTrains(graph, plan, layer)) continue;
    const double ratio = static_cast<double>(layer.columns()) /
                         static_cast<double>(layer.rows());
    if (layer.format() == v1::LayerPlan::FORMAT_DENSE) {
      all[layer.name() + ".weight"] = {i, 1, ratio};
    }
    const int left = layer.row_modes_size();
    for (int k = 0; k < left + layer.column_modes_size(); ++k) {
      all[CoreName(layer.name(), k)] = {i, k < left ? 2 : 1, ratio};
    }
  }
  return all;
}

}  // namespace

Network::Network(v1::Plan plan, const Kernels& kernels, at::Device device)
    : plan_(std::move(plan)),
      graph_(GraphOf(plan_)),
      parameters_(plan_.spec().training().seed(),
                  {device, plan_.spec().precision(),
                   [this](const std::string& name) {
                     return IsFrozen(graph_, plan_, name);
                   },
                   NewHeadOf(graph_, plan_), UnfoldingsOf(graph_, plan_)}),
      method_(MakeMethod({plan_, graph_, parameters_, kernels})),
      model_(MakeModel({graph_, plan_, *method_, parameters_, kernels})) {}

LazyLogits Network::Forward(const Batch& batch, bool training) {
  method_->BeforeForward();
  LazyLogits logits = model_->Forward(batch, training);
  method_->AfterForward();
  return logits;
}

}  // namespace rankfold
