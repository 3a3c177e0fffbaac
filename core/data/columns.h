#ifndef RANKFOLD_CORE_DATA_COLUMNS_H_
#define RANKFOLD_CORE_DATA_COLUMNS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// An exact match wins over one that differs in case or in its separators.
std::optional<size_t> FindColumn(const std::vector<std::string>& columns,
                                 std::string_view name);

// Those of `names` that the table has, as it spells them.
std::vector<std::string> ColumnsAmong(const std::vector<std::string>& columns,
                                      std::span<const char* const> names);

// Whether one of them has a usual name of a text.
bool HasUsualTextColumn(const std::vector<std::string>& columns);

// Both errors blame the spec's `field`.
absl::StatusOr<size_t> RequireColumn(std::string_view field,
                                     const InputFile& file,
                                     const std::vector<std::string>& columns,
                                     std::string_view name);
absl::Status AmbiguousColumns(std::string_view field, const InputFile& file,
                              const std::vector<std::string>& candidates);

// Each fills in those of its columns that `data` does not give.
absl::Status DetectLabelColumn(const InputFile& file, RowFormat::Label kind,
                               v1::DataSpec& data);
// With `pairs`, two columns may be found. With `guess`, so may one of any name.
absl::Status DetectTextColumns(const InputFile& file, bool pairs, bool guess,
                               v1::DataSpec& data);
// Reads the whole file, to tell numbers from categories. The label is known.
absl::Status DetectFeatureColumns(const InputFile& file, v1::DataSpec& data);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_COLUMNS_H_
