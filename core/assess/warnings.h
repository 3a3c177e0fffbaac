#ifndef RANKFOLD_CORE_ASSESS_WARNINGS_H_
#define RANKFOLD_CORE_ASSESS_WARNINGS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Whether the first has the better figure by which its task is judged.
bool IsBetter(const v1::Evaluation& first, const v1::Evaluation& second);

// What the evaluations of one training phase say against its last: that the
// model fell from an earlier one, or was still improving.
std::vector<std::string> WarningsOfTraining(
    std::span<const v1::Evaluation> evaluations);

// What a finished result says against its model.
std::vector<std::string> WarningsOfResult(const v1::Result& result);

// An error if the model is far worse than a guess. `training_loss` is that of
// the last step.
absl::Status CheckNotDiverged(const v1::Result& result, double training_loss,
                              const v1::DataSummary& data);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_ASSESS_WARNINGS_H_
