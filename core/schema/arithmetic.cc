#include "core/schema/arithmetic.h"

#include <algorithm>

namespace rankfold {
namespace {

// Norms, activations, softmax and the writing of wide results take as long at
// any rank. The factor is from ONNX Runtime's times for MiniLM's shape on short
// texts, rounded up so that a speed-up is rather too low than too high.
int64_t FixedCost(const v1::ModelSpec& model) {
  return 96 * (6 * int64_t{model.width()} + model.feed_forward());
}

bool IsInBlock(const ModelGraph& graph, const v1::LayerPlan& layer) {
  return !layer.embedding() && !graph.IsHeadTensor(layer.name() + ".weight");
}

}  // namespace

bool HasArithmeticEstimate(const ModelGraph& graph) {
  const Transformer* body = graph.transformer();
  return body != nullptr && !body->causal &&
         (graph.head.output || !graph.head.scored_tokens.empty());
}

std::map<std::string, int64_t> CostsOfRank(const ModelGraph& graph,
                                           const v1::Plan& plan) {
  std::map<std::string, int64_t> costs;
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (IsInBlock(graph, layer) && layer.format() == v1::LayerPlan::FORMAT_TT) {
      costs[layer.name()] = layer.rows() + layer.columns();
    }
  }
  return costs;
}

int64_t CostPerToken(const ModelGraph& graph, const v1::Plan& plan,
                     const LayerRanks& ranks) {
  const v1::ModelSpec& model = plan.spec().model();
  int64_t cost = model.blocks() * FixedCost(model);
  for (const v1::LayerPlan& layer : plan.layers()) {
    if (!IsInBlock(graph, layer)) continue;
    const auto own = ranks.find(layer.name());
    cost += own == ranks.end() ? layer.rows() * layer.columns()
                               : own->second[layer.row_modes_size() - 1] *
                                     (layer.rows() + layer.columns());
  }
  return cost;
}

int64_t OriginalCost(const ModelGraph& graph, const v1::Plan& plan) {
  const int blocks = plan.spec().model().blocks();
  return CostPerToken(graph, plan, {}) / blocks *
         std::max(blocks, plan.untrimmed().blocks());
}

double AffordableRank(const v1::ModelSpec& model, int original_blocks,
                      double speedup) {
  const double width = model.width();
  const auto fixed = static_cast<double>(FixedCost(model));
  const double dense = width * (4 * width + 2.0 * model.feed_forward()) + fixed;
  return (dense * original_blocks / speedup / model.blocks() - fixed) /
         static_cast<double>(EntriesPerRank(model));
}

}  // namespace rankfold
