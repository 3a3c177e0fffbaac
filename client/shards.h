#ifndef RANKFOLD_CLIENT_SHARDS_H_
#define RANKFOLD_CLIENT_SHARDS_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace rankfold {

// The files that a folder, a pattern or a list with a name on each line stands
// for, by the names that errors give them. Empty for the name of one file, even
// one that is missing. Relative names start at `directory`.
absl::StatusOr<std::map<std::string, std::filesystem::path>> FindShards(
    const std::string& name, const std::filesystem::path& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_SHARDS_H_
