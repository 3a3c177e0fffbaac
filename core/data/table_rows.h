#ifndef RANKFOLD_CORE_DATA_TABLE_ROWS_H_
#define RANKFOLD_CORE_DATA_TABLE_ROWS_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Visits the columns that the spec names. A job that trains skips the rows that
// lack a label or, if they have texts, any text.
absl::StatusOr<ReadReport> ForEachTableRow(const v1::JobSpec& spec,
                                           RowFormat format,
                                           const InputFile& file,
                                           RowVisitor visit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TABLE_ROWS_H_
