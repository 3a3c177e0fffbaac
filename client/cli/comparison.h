#ifndef RANKFOLD_CLIENT_CLI_COMPARISON_H_
#define RANKFOLD_CLIENT_CLI_COMPARISON_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/format.h"

// The parts of `rankfold compare` that need no server.
namespace rankfold {

// `method` is an entry of --methods: words for WithVariant and KEY=VALUE
// settings, joined by "+".
absl::StatusOr<v1::JobSpec> SpecUnder(const v1::JobSpec& spec,
                                      const std::string& method);

// Whether it has the word for a dense model as small as the entry before.
bool IsSameSize(const std::string& method);

bool SameFiles(const v1::JobSpec& a, const v1::JobSpec& b);

// Says which entry of --methods an error is about.
absl::Status About(const std::string& method, const absl::Status& error);

template <typename T>
absl::StatusOr<T> Under(const std::string& method, absl::StatusOr<T> outcome) {
  return outcome.ok() ? std::move(outcome) : About(method, outcome.status());
}

// One line: {"runs": [{"method": ..., "job": ...}]}.
std::string ComparisonJson(const std::vector<ComparedJob>& jobs);

// Splits at `separator`, but not inside a setting's list, map or number.
std::vector<std::string> SplitMethods(std::string_view list, char separator);

// The server refuses such a job only when it is created.
absl::Status CheckWithinMaxMemory(const v1::Plan& plan);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_COMPARISON_H_
