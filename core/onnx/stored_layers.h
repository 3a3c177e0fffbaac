#ifndef RANKFOLD_CORE_ONNX_STORED_LAYERS_H_
#define RANKFOLD_CORE_ONNX_STORED_LAYERS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "core/onnx/graph_builder.h"
#include "core/pretrained/pretrained.h"
#include "core/schema/model_graph.h"

namespace rankfold {

// A linear layer's constants in FP32: y = x left right + bias.
struct Factors {
  // 0 if the layer has one matrix, which is `right`.
  int64_t rank = 0;
  Value left, right;
  // May be empty.
  Value bias;
  // Whether `right` multiplies integers. `left` never does: a few large entries
  // of a wide input would leave the others too few levels.
  bool integer = false;
};

// Puts a stored model's layers into a graph. The file gets each tensor as it is
// stored. Operators on constants then widen and merge them, which a runtime
// does once, when it loads the file.
class StoredLayers {
 public:
  // The references must outlive this.
  StoredLayers(const Pretrained& model, const ModelGraph& graph,
               bool integer_products, GraphBuilder& builder)
      : model_(model),
        graph_(graph),
        integer_products_(integer_products),
        g_(builder) {}

  // In FP32.
  Value Tensor(const std::string& name);

  Factors FactorsOf(const Matrix& matrix);
  Value Apply(const Factors& layer, const Value& x);
  // `bias` may be empty.
  Value Multiply(const Value& x, const Value& matrix, const Value& bias,
                 bool integer);

  // `ids` has `axes` axes, and the result one more.
  Value Lookup(const Matrix& table, const Value& ids, int axes);

  Value Normalise(const NormLayer& norm, const Value& x);

  // The head's layers, after any pooling.
  Value ApplyHead(Value x);

 private:
  Value Codes(const StoredTensor& stored);
  Value Scales(const StoredTensor& stored);
  // The product of the cores from `begin` to `end`, in any shape.
  Value Merged(const v1::LayerPlan& layer, int begin, int end);
  // The same for a table's, as (rows, columns, rank) for the first half and
  // (rows, rank, columns) for the second.
  Value MergedTable(const v1::LayerPlan& layer, int begin, int end);
  Value LookupInCores(const v1::LayerPlan& layer, const Value& ids, int axes);

  const Pretrained& model_;
  const ModelGraph& graph_;
  bool integer_products_;
  GraphBuilder& g_;
  // So that a tied tensor is in the file once.
  std::map<const StoredTensor*, Value> codes_, scales_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_STORED_LAYERS_H_
