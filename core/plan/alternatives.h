#ifndef RANKFOLD_CORE_PLAN_ALTERNATIVES_H_
#define RANKFOLD_CORE_PLAN_ALTERNATIVES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// Fills `plan.alternatives`. `written` is the spec as it was submitted, and
// `plan_of` plans another such spec.
void AddAlternatives(
    const v1::JobSpec& written, int64_t device_bytes, v1::Plan& plan,
    absl::FunctionRef<absl::StatusOr<v1::Plan>(const v1::JobSpec&)> plan_of);

// An error, which names what would fit, if the plan's estimate is more than its
// `resources.max_memory`.
absl::Status CheckMaxMemory(const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_ALTERNATIVES_H_
