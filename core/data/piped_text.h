#ifndef RANKFOLD_CORE_DATA_PIPED_TEXT_H_
#define RANKFOLD_CORE_DATA_PIPED_TEXT_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Whether a file that has no name to go by has a text on each line, and is
// neither a table nor JSON.
absl::StatusOr<bool> IsPipedText(const v1::DataSpec& data,
                                 const InputFile& file);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_PIPED_TEXT_H_
