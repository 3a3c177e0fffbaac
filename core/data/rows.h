#ifndef RANKFOLD_CORE_DATA_ROWS_H_
#define RANKFOLD_CORE_DATA_ROWS_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

absl::StatusOr<bool> IsPlainText(const v1::JobSpec& spec, RowFormat format,
                                 const InputFile& file);

// Fills in the columns that `format` needs, where they are not given.
absl::Status DetectColumns(const InputFile& file, RowFormat format,
                           v1::JobSpec& spec);

// Visits the rows of a table, or the stretches of a plain text. For scoring,
// each line of a plain text is a row.
absl::StatusOr<ReadReport> ForEachRow(const v1::JobSpec& spec, RowFormat format,
                                      const InputFile& file, RowVisitor visit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_ROWS_H_
