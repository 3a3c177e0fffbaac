#ifndef RANKFOLD_CLIENT_CLI_COMPARISON_H_
#define RANKFOLD_CLIENT_CLI_COMPARISON_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/format.h"

// The parts of `rankfold compare` that need no server.
namespace rankfold {

// `method` is an entry of --methods: words for WithVariant and KEY=VALUE
// settings, joined by "+".
absl::StatusOr<v1::JobSpec> SpecUnder(const v1::JobSpec& spec,
                                      const std::string& method);

bool SameFiles(const v1::JobSpec& a, const v1::JobSpec& b);

// Says which entry of --methods an error is about.
absl::Status About(const std::string& method, const absl::Status& error);

template <typename T>
absl::StatusOr<T> Under(const std::string& method, absl::StatusOr<T> outcome) {
  return outcome.ok() ? std::move(outcome) : About(method, outcome.status());
}

// One line: {"runs": [{"method": ..., "job": ...}]}.
std::string ComparisonJson(const std::vector<ComparedJob>& jobs);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_COMPARISON_H_
