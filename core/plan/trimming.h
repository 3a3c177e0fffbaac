#ifndef RANKFOLD_CORE_PLAN_TRIMMING_H_
#define RANKFOLD_CORE_PLAN_TRIMMING_H_

#include "core/pretrained/pretrained.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// For `output.trim`: the blocks and tokens that the size target can pay for.
// `spec` has the pretrained sizes, and `written` is the user's. The positions
// are left open if the training rows are to decide them.
void TrimToBudget(const v1::JobSpec& written, v1::JobSpec& spec);

// Once the rows are read: settles the positions, and notes what is trimmed.
void CompleteTrimming(const Pretrained& model, v1::Plan& plan);

// The plan with the pretrained model's own sizes, and dense layers.
v1::Plan UntrimmedPlan(v1::Plan plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_TRIMMING_H_
