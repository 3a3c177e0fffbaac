#ifndef RANKFOLD_CLIENT_OUTPUT_FILE_H_
#define RANKFOLD_CLIENT_OUTPUT_FILE_H_

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace rankfold {

// The refusal of every command that would lose what `path` holds.
absl::Status OutputExists(const std::filesystem::path& path);
bool IsOutputExists(const absl::Status& status);

// Writes a file or a device. Without `overwrite`, an existing file may hold
// only `content`, or the start of it that an interrupted write leaves.
absl::Status WriteOutputFile(const std::filesystem::path& path,
                             std::string_view content, bool overwrite);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_OUTPUT_FILE_H_
