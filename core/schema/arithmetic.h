// What an encoder's blocks cost for each token, in multiplications.

#ifndef RANKFOLD_CORE_SCHEMA_ARITHMETIC_H_
#define RANKFOLD_CORE_SCHEMA_ARITHMETIC_H_

#include <cstdint>
#include <map>
#include <string>

#include "core/schema/model_graph.h"
#include "core/schema/model_size.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Whether it is an encoder whose head costs little beside its blocks.
bool HasArithmeticEstimate(const ModelGraph& graph);

// For each of the blocks' tensor trains: the cost of a unit of the rank between
// its two merged halves.
std::map<std::string, int64_t> CostsOfRank(const ModelGraph& graph,
                                           const v1::Plan& plan);

int64_t CostPerToken(const ModelGraph& graph, const v1::Plan& plan,
                     const LayerRanks& ranks);

// The same for the dense model, with any blocks that were trimmed.
int64_t OriginalCost(const ModelGraph& graph, const v1::Plan& plan);

// About the rank at which the model's blocks are `speedup` times as cheap as
// `original_blocks` dense ones. It may be negative.
double AffordableRank(const v1::ModelSpec& model, int original_blocks,
                      double speedup);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_ARITHMETIC_H_
