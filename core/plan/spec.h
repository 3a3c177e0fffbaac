#ifndef RANKFOLD_CORE_PLAN_SPEC_H_
#define RANKFOLD_CORE_PLAN_SPEC_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

inline constexpr int64_t kMaxSteps = 1'000'000'000;

struct ServerDefaults {
  int threads = 1;
  bool has_gpu = false;
};

// Checks a spec, and fills in the defaults that do not depend on the data.
// An error lists the fields at fault.
absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec,
                                        const ServerDefaults& server);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_SPEC_H_
