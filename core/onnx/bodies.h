// Each of these adds a whole model to a graph, from its inputs to `logits`.

#ifndef RANKFOLD_CORE_ONNX_BODIES_H_
#define RANKFOLD_CORE_ONNX_BODIES_H_

#include <cstdint>

#include "core/onnx/graph_builder.h"
#include "core/onnx/stored_layers.h"
#include "core/schema/model_graph.h"

namespace rankfold {

// A prompted classifier reads the first token that is `mask_id`.
void AddEncoder(const ModelGraph& graph, int64_t mask_id, StoredLayers& layers,
                GraphBuilder& builder);

void AddInteractions(const ModelGraph& graph, StoredLayers& layers,
                     GraphBuilder& builder);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ONNX_BODIES_H_
