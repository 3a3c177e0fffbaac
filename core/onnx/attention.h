#ifndef RANKFOLD_CORE_ONNX_ATTENTION_H_
#define RANKFOLD_CORE_ONNX_ATTENTION_H_

#include <cstdint>
#include <map>
#include <vector>

#include "core/onnx/graph_builder.h"
#include "core/onnx/stored_layers.h"
#include "core/schema/model_graph.h"

namespace rankfold {

// An encoder's attention, with its output layer. Vectors are (batch, tokens,
// width).
class AttentionBuilder {
 public:
  // `mask` is (batch, tokens) in FP32, and `length` a scalar. The references
  // must outlive this.
  AttentionBuilder(const ModelGraph& graph, const Value& mask, Value length,
                   StoredLayers& layers, GraphBuilder& builder);

  // BERT's, for the tokens in `asking`, which are all of `x` or some.
  Value Plain(const TransformerBlock& block, const Value& asking,
              const Value& x);

  // ModernBERT's.
  Value Rotary(const TransformerBlock& block, const Value& x);

 private:
  struct Projections {
    Factors query, key, value, output;
  };

  bool FoldingPays(const Projections& all) const;
  Value Folded(const Projections& all, const Value& asking, const Value& x);
  // To (batch, tokens, heads, head's width).
  Value ByHead(const Value& x);
  // The first three are by head. `penalties` adds to the scores.
  Value Attend(const Value& queries, const Value& keys, const Value& values,
               const Value& penalties);
  Value Rotate(const Value& x, double theta);
  Value Positions();
  Value Penalties(int reach);
  Value ScoreScale();

  const Transformer& body_;
  int64_t width_, heads_, head_width_;
  StoredLayers& layers_;
  GraphBuilder& g_;
  Value length_;
  // (batch, 1, tokens): 0, or far less at padding.
  Value padding_;
  // Blocks share these.
  std::map<int, Value> penalties_;
  std::map<double, std::vector<Value>> cos_sin_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_ATTENTION_H_
