#include "core/methods/common/layer_patterns.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/layer_names.h"
#include "common/text.h"

namespace rankfold {

bool Matches(const std::string& pattern, const Matrix& matrix) {
  const char* wanted = pattern.c_str() + (pattern.starts_with('!') ? 1 : 0);
  return fnmatch(wanted, matrix.name.c_str(), 0) == 0 ||
         fnmatch(wanted, ShortLayerName(matrix.name).c_str(), 0) == 0;
}

absl::Status CheckPatterns(const Patterns& patterns, const std::string& field,
                           const std::vector<Matrix>& matrices) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(matrices, [&](const Matrix& matrix) {
          return Matches(pattern, matrix);
        })) {
      return FieldError(
          field,
          absl::StrCat(
              Quote(pattern),
              " matches no layer; a pattern covers a whole name, such as ",
              matrices[1].name, ", so put * around a part"));
    }
  }
  return absl::OkStatus();
}

std::optional<bool> Chosen(const Patterns& patterns, const Matrix& matrix) {
  std::optional<bool> chosen;
  if (!patterns.empty() && !patterns[0].starts_with('!')) chosen = false;
  for (const std::string& pattern : patterns) {
    if (Matches(pattern, matrix)) chosen = !pattern.starts_with('!');
  }
  return chosen;
}

}  // namespace rankfold
