// The meaning of a single cell.

#ifndef RANKFOLD_CORE_DATA_VALUES_H_
#define RANKFOLD_CORE_DATA_VALUES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rankfold {

// `1`, `1.0` and ` 1` are one label, or one category.
std::string NormaliseLabel(std::string_view label);

// For a column of numbers: empty, or a marker such as NaN or n/a.
bool IsMissing(std::string_view text);

// Whether it is meant as a number, though ParseNumber may find it ambiguous.
bool LooksNumeric(std::string_view text);

// Such as 12.500.
bool MayBeThousands(std::string_view text);

// A finite number, with a decimal point or a decimal comma.
absl::StatusOr<double> ParseNumber(std::string_view text);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_VALUES_H_
