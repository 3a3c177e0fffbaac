#include "common/shards.h"

#include <glob.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Not those that tools leave beside the data, such as _SUCCESS.
bool IsData(const fs::path& path) {
  const std::string name = absl::AsciiStrToLower(path.filename().native());
  return !name.starts_with('.') && !name.starts_with('_') &&
         !name.starts_with("readme") && !name.starts_with("license") &&
         name != "dataset_info.json" && name != "dataset_dict.json" &&
         name != "state.json";
}

Paths FilesIn(const fs::path& folder) {
  Paths files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (!IsData(entry->path())) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(error)) {
      files.push_back(entry->path());
    }
  }
  return error ? Paths() : files;
}

Paths FilesMatching(const std::string& pattern, const fs::path& directory) {
  const fs::path literal = absl::StrReplaceAll(
      directory.native(),
      {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t found{};
  Paths files;
  if (glob((literal / pattern).c_str(), 0, nullptr, &found) == 0)
    files.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return files;
}

std::set<std::string> SplitsNamedBy(const fs::path& path) {
  std::string name = absl::AsciiStrToLower(path.native());
  std::ranges::replace_if(name, std::not_fn(absl::ascii_isalpha), ' ');
  std::set<std::string> splits;
  for (const std::string_view word : absl::StrSplit(name, ' ')) {
    for (const char* split :
         {"train", "test", "validation", "valid", "val", "dev", "eval"}) {
      if (word == split) splits.emplace(split);
    }
  }
  return splits;
}

}  // namespace

Paths ExpandName(const std::string& name, const fs::path& directory) {
  std::error_code ignored;
  const bool folder = fs::is_directory(directory / name, ignored);
  if (!folder && (fs::exists(directory / name, ignored) ||
                  name.find_first_of("*?[") == std::string::npos))
    return {directory / name};
  Paths files =
      folder ? FilesIn(directory / name) : FilesMatching(name, directory);
  std::ranges::sort(files);
  return files;
}

absl::Status CheckOneSplit(const std::string& name, const Paths& files) {
  if (files.empty()) return absl::OkStatus();
  // The folders that all have in common say nothing.
  const auto shared = std::distance(
      files[0].begin(), std::ranges::mismatch(files[0], files.back()).in1);
  const auto splits = [&](const fs::path& file) {
    fs::path own;
    for (const fs::path& part : file | std::views::drop(shared)) own /= part;
    return SplitsNamedBy(own);
  };
  for (const fs::path& file : files) {
    if (splits(file) == splits(files[0])) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Printable(name, 200), " has the files of several splits, such as ",
        Quote(files[0].filename().native()), " and ",
        Quote(file.filename().native()),
        "; give a pattern for one, such as train-*"));
  }
  return absl::OkStatus();
}

}  // namespace rankfold
