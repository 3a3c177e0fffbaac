#ifndef RANKFOLD_CORE_PLAN_SPEC_H_
#define RANKFOLD_CORE_PLAN_SPEC_H_

#include "absl/status/statusor.h"
#include "core/schema/spec_checks.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

struct ServerDefaults {
  int threads = 1;
  bool has_gpu = false;
};

// Checks a spec, and fills in the defaults that do not depend on the data.
// An error lists the fields at fault.
absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec,
                                        const ServerDefaults& server);

// Whether the spec's method, which is resolved, can have its replicas.
void CheckReplicas(const v1::JobSpec& spec, SpecChecks& checks);
void CheckMaxMemoryRange(const v1::ResourceSpec& resources, SpecChecks& checks);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_SPEC_H_
