// A method's `layers` setting: shell patterns on the names of matrices.

#ifndef RANKFOLD_CORE_METHODS_COMMON_LAYER_PATTERNS_H_
#define RANKFOLD_CORE_METHODS_COMMON_LAYER_PATTERNS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/schema/model_graph.h"
#include "google/protobuf/repeated_ptr_field.h"

namespace rankfold {

using Patterns = google::protobuf::RepeatedPtrField<std::string>;

// Ignores a leading '!'.
bool Matches(const std::string& pattern, const Matrix& matrix);

// An error of `field` if a pattern matches nothing.
absl::Status CheckPatterns(const Patterns& patterns, const std::string& field,
                           const std::vector<Matrix>& matrices);

// Whether the patterns choose a matrix, if they have a say. Those that start by
// excluding change the default; others replace it.
std::optional<bool> Chosen(const Patterns& patterns, const Matrix& matrix);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_COMMON_LAYER_PATTERNS_H_
