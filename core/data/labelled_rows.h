#ifndef RANKFOLD_CORE_DATA_LABELLED_ROWS_H_
#define RANKFOLD_CORE_DATA_LABELLED_ROWS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/data/table_reader.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

struct LabelledRow {
  // One text, or the two of a pair.
  std::vector<std::string> texts;
  std::string label;
};

// Returns `data` with its text and label columns detected, where not given.
absl::StatusOr<v1::DataSpec> DetectColumns(v1::DataSpec data,
                                           const InputFile& file);

struct ReadReport {
  int64_t skipped = 0;
  // Empty, or about the first row that may have been misread.
  std::string warning;
};

// Visits the rows that have a label and some text, and skips the others. An
// error of `visit` is reported with the row's line.
absl::StatusOr<ReadReport> ForEachLabelledRow(
    const v1::DataSpec& data, const InputFile& file,
    absl::FunctionRef<absl::Status(const LabelledRow&)> visit);

// `1`, `1.0` and ` 1` are one label.
std::string NormaliseLabel(std::string_view label);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LABELLED_ROWS_H_
