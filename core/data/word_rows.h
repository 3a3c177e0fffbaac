// Rows of words, from a CoNLL file or from a table with lists.

#ifndef RANKFOLD_CORE_DATA_WORD_ROWS_H_
#define RANKFOLD_CORE_DATA_WORD_ROWS_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Whether it is neither, but has a text to score on each line.
absl::StatusOr<bool> HasTextsOnLines(const v1::JobSpec& spec,
                                     const InputFile& file);

absl::Status DetectWordColumns(const InputFile& file, v1::JobSpec& spec);

// A row to score may have a text and no words.
absl::StatusOr<ReadReport> ForEachWordRow(const v1::JobSpec& spec,
                                          const InputFile& file,
                                          RowVisitor visit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_WORD_ROWS_H_
