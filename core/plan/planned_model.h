// What a plan's family, task and method make of its model together.

#ifndef RANKFOLD_CORE_PLAN_PLANNED_MODEL_H_
#define RANKFOLD_CORE_PLAN_PLANNED_MODEL_H_

#include <string>

#include "core/schema/head_spec.h"
#include "core/schema/model_graph.h"
#include "core/schema/model_size.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// These two need only the plan's spec and data.
HeadSpec HeadOf(const v1::Plan& plan);
ModelGraph GraphOf(const v1::Plan& plan);

inline v1::ModelSize MeasureModel(const v1::Plan& plan,
                                  const LayerRanks& ranks) {
  return MeasureModel(GraphOf(plan), plan, ranks);
}

// The same model in FP32 and with dense layers, for anything but training.
v1::Plan DensePlan(v1::Plan plan);

// The same with these layers as tensor trains, and no new tensor.
v1::Plan PlanAsStored(v1::Plan plan,
                      const std::map<std::string, v1::LayerPlan>& tensorised);

// The dense plan with all of the pretrained model's blocks.
v1::Plan CalibrationPlan(v1::Plan plan);

// Whether a tensor of the model keeps its first value. This does not cover the
// matrices that have an `update_rank`.
bool IsFrozen(const ModelGraph& graph, const v1::Plan& plan,
              const std::string& name);

// Whether the layer's matrix or cores take Muon's steps, and not AdamW's.
bool MuonTrains(const ModelGraph& graph, const v1::Plan& plan,
                const v1::LayerPlan& layer);

// The name of the tensor that learns at `optimizer.head_learning_rate`, or "".
std::string NewHeadOf(const ModelGraph& graph, const v1::Plan& plan);

// The rank between a layer's two merged factors, or 0 if it is dense.
int64_t MiddleRank(const v1::LayerPlan& layer);

// The format in which the job's steps save activations.
v1::TrainingSpec::Activations ActivationsOf(const v1::JobSpec& spec);

// For a job that writes answers: the most tokens that its rows hold at once.
int64_t MostCachedTokens(const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_PLANNED_MODEL_H_
