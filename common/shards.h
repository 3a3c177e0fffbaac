#ifndef RANKFOLD_COMMON_SHARDS_H_
#define RANKFOLD_COMMON_SHARDS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rankfold {

// Is asked before each folder is listed. If it says no, no file is found.
using MayList = absl::FunctionRef<bool(const std::filesystem::path&)>;

// The files that a folder or a pattern stands for, in order, which may be none.
// Any other name stands for itself, even if it is missing. A relative one
// starts at `directory`.
std::vector<std::filesystem::path> ExpandName(
    const std::string& name, const std::filesystem::path& directory,
    MayList may_list = [](const std::filesystem::path&) { return true; });

// An error if their names say that they are of different splits. They are in
// order.
absl::Status CheckOneSplit(const std::string& name,
                           const std::vector<std::filesystem::path>& files);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_SHARDS_H_
