// How a job starts from a pretrained model.

#ifndef RANKFOLD_CORE_PLAN_WARM_START_H_
#define RANKFOLD_CORE_PLAN_WARM_START_H_

#include "absl/status/status.h"
#include "core/pretrained/pretrained.h"
#include "core/schema/model_graph.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// The most tokens that a transformer with these positions takes.
int LongestRowOf(const v1::ModelSpec& model);

// Gives `spec` the model's sizes, and refuses what would contradict them.
// ResolveSpec comes next.
absl::Status FillFromPretrained(const Pretrained& model, v1::JobSpec& spec);

// Checks that the model can fill the plan's tensors, and lists in `new_tensors`
// those of a head that it lacks or that has other outputs.
absl::Status MatchPretrained(const Pretrained& model, const ModelGraph& graph,
                             v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_WARM_START_H_
