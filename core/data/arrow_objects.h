#ifndef RANKFOLD_CORE_DATA_ARROW_OBJECTS_H_
#define RANKFOLD_CORE_DATA_ARROW_OBJECTS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/json_objects.h"
#include "core/data/line_reader.h"

namespace rankfold {

// Whether it is a Parquet file, or an Arrow file or stream, by its first bytes.
bool IsArrowTable(const InputFile& file);

// The rows of such a file, which the program rankfold-arrow reads.
absl::StatusOr<std::unique_ptr<JsonObjects>> OpenArrowTable(
    const InputFile& file, std::vector<std::string>& columns);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_ARROW_OBJECTS_H_
