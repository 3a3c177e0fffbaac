#ifndef RANKFOLD_CLIENT_CLI_SHRINK_SPEC_H_
#define RANKFOLD_CLIENT_CLI_SHRINK_SPEC_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// The job that `rankfold shrink` runs.
absl::StatusOr<v1::JobSpec> ShrinkSpec(const Arguments& arguments);

// A spec file, in JSON, with only the keys that are set.
std::string FormatSpec(const v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_SHRINK_SPEC_H_
