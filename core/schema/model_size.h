#ifndef RANKFOLD_CORE_SCHEMA_MODEL_SIZE_H_
#define RANKFOLD_CORE_SCHEMA_MODEL_SIZE_H_

#include <map>
#include <string>
#include <vector>

#include "core/schema/model_graph.h"
#include "core/schema/shapes.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Each tensorised layer's bond ranks, by the layer's name.
using LayerRanks = std::map<std::string, std::vector<int>>;

LayerRanks InitialRanks(const v1::Plan& plan);

// The least rank to which pruning can bring a bond of `layer`.
int LeastRank(const v1::LayerPlan& layer, int min_rank);

std::string CoreName(const std::string& layer, size_t core);

// Every tensor of the exported model.
TensorShapes ExportedTensors(const ModelGraph& graph, const v1::Plan& plan,
                             const LayerRanks& ranks);

// After a layer's name: the factors of an adapter's change B A, as PEFT names
// them.
inline constexpr char kAdapterDown[] = ".lora_A.weight";
inline constexpr char kAdapterUp[] = ".lora_B.weight";

// For an adapter's plan: whether its file has this tensor of the model.
bool StoresWhole(const v1::Plan& plan, const std::string& name);

// Those of `exported` that the job's own file has, with an adapter's factors.
TensorShapes StoredTensors(const v1::Plan& plan, TensorShapes exported);

// What one unit of rank costs in all plain factors of an encoder's block.
inline int64_t EntriesPerRank(const v1::ModelSpec& model) {
  return 10 * int64_t{model.width()} + 2 * int64_t{model.feed_forward()};
}

v1::ModelSize MeasureModel(const ModelGraph& graph, const v1::Plan& plan,
                           const LayerRanks& ranks);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_MODEL_SIZE_H_
