#ifndef RANKFOLD_CLIENT_CLI_SAME_SIZE_H_
#define RANKFOLD_CLIENT_CLI_SAME_SIZE_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

using PlanSpec =
    absl::FunctionRef<absl::StatusOr<v1::Plan>(const v1::JobSpec&)>;

// `dense`, narrowed until its file is no larger than the model of `job`, whose
// depth and proportions it has.
absl::StatusOr<v1::JobSpec> OfSameSize(v1::JobSpec dense, const v1::Job& job,
                                       PlanSpec plan);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_SAME_SIZE_H_
