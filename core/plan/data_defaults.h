#ifndef RANKFOLD_CORE_PLAN_DATA_DEFAULTS_H_
#define RANKFOLD_CORE_PLAN_DATA_DEFAULTS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "rankfold/v1/plan.pb.h"

// The defaults of a job that depend on its data. docs/spec.md
// lists them. `resolved` is `written`, resolved without them.
namespace rankfold {

// `written`, with those defaults for the keys that it leaves out.
v1::JobSpec WithDataDefaults(v1::JobSpec written, const v1::JobSpec& resolved,
                             const v1::DataSummary& data);

// The sizes of a narrower model, if the spec has a size target and no shape,
// and the usual shape would leave its cores too little of the target.
std::optional<v1::ModelSpec> NarrowerShape(
    const v1::JobSpec& written, const v1::JobSpec& resolved,
    const v1::DataSummary& data,
    absl::FunctionRef<bool(const v1::JobSpec&)> can_plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_DATA_DEFAULTS_H_
