#include <vector>

#include "core/onnx/bodies.h"

namespace rankfold {

void AddInteractions(const ModelGraph& graph, StoredLayers& layers,
                     GraphBuilder& builder) {
  GraphBuilder& g = builder;
  const auto& body = std::get<FeatureInteractions>(graph.body);
  const auto through = [&](const std::vector<Matrix>& all, Value x) {
    for (const Matrix& layer : all) {
      x = g.Op("Relu", {layers.Apply(layers.FactorsOf(layer), x)});
    }
    return x;
  };
  const int64_t tables = std::ssize(body.tables);
  const Value categories =
      g.Input("categories", onnx::TensorProto::INT64, {"batch", tables});
  std::vector<Value> vectors;
  for (int64_t i = 0; i < tables; ++i) {
    const Value ids = g.Op("Gather", {categories, g.Int(i)}, {{"axis", 1}});
    vectors.push_back(layers.Lookup(body.tables[i], ids, 1));
  }
  const Value lead =
      body.bottom.empty()
          ? g.Op("Sum", vectors)
          : through(body.bottom, g.Input("numbers", onnx::TensorProto::FLOAT,
                                         {"batch", body.bottom[0].rows}));
  vectors.insert(vectors.begin(), lead);
  const Value stacked = g.Reshape(g.Op("Concat", vectors, {{"axis", 1}}),
                                  {0, tables + 1, graph.width});
  const Value products = g.Op(
      "Flatten", {g.Op("MatMul", {stacked, g.Transpose(stacked, {0, 2, 1})})});
  Shape below;
  for (int64_t i = 1; i <= tables; ++i) {
    for (int64_t j = 0; j < i; ++j) below.push_back(i * (tables + 1) + j);
  }
  const Value pairs = g.Op("Gather", {products, g.Ints(below)}, {{"axis", 1}});
  const Value top =
      through(body.top, g.Op("Concat", {lead, pairs}, {{"axis", 1}}));
  g.Output(layers.ApplyHead(top), "logits", {"batch", 2});
}

}  // namespace rankfold
