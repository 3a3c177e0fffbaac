// Files with a word on each line, and a blank line between sentences.

#ifndef RANKFOLD_CORE_DATA_CONLL_H_
#define RANKFOLD_CORE_DATA_CONLL_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Tells such a file from one with a text on each line.
absl::StatusOr<bool> LooksLikeConll(const InputFile& file);

// Visits each sentence's words and, if `tagged`, tags. A column that `data`
// gives by its number, from 1, is taken. Otherwise the content decides.
absl::StatusOr<ReadReport> ForEachSentence(const v1::DataSpec& data,
                                           bool tagged, const InputFile& file,
                                           RowVisitor visit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CONLL_H_
