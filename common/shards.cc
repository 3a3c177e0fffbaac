#include "common/shards.h"

#include <fnmatch.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Not what tools leave beside the data, such as _SUCCESS.
bool IsData(const fs::path& path) {
  const std::string name = absl::AsciiStrToLower(path.filename().native());
  if (absl::StrContains(name, '=')) return !name.starts_with('.');
  return !name.starts_with('.') && !name.starts_with('_') &&
         !name.starts_with("readme") && !name.starts_with("license") &&
         // Hugging Face's data sets write these.
         name != "dataset_info.json" && name != "dataset_dict.json" &&
         name != "state.json" &&
         !(name.starts_with("cache-") && name.ends_with(".arrow"));
}

class Lister {
 public:
  explicit Lister(MayList may_list) : may_list_(may_list) {}

  // Each folder once, however it is linked.
  Paths FilesIn(const fs::path& top) {
    Paths files;
    std::set<fs::path> seen;
    for (Paths folders = {top}; !folders.empty();) {
      const fs::path folder = std::move(folders.back());
      folders.pop_back();
      std::error_code ignored;
      if (!seen.insert(fs::canonical(folder, ignored)).second) continue;
      for (const fs::path& entry : List(folder)) {
        if (IsData(entry)) {
          (fs::is_directory(entry, ignored) ? folders : files).push_back(entry);
        }
      }
    }
    return failed_ ? Paths() : files;
  }

  // Unlike glob(3), it lets no wildcard stand for the parent.
  Paths Matching(const fs::path& pattern, const fs::path& directory) {
    Paths found = {directory};
    std::error_code ignored;
    for (const fs::path& part : pattern) {
      for (const fs::path& folder : std::exchange(found, {})) {
        if (part.native().find_first_of("*?[") == std::string::npos) {
          if (fs::exists(folder / part, ignored)) {
            found.push_back(folder / part);
          }
        } else if (fs::is_directory(folder, ignored)) {
          std::ranges::copy_if(List(folder), std::back_inserter(found),
                               [&](const fs::path& entry) {
                                 return fnmatch(part.c_str(),
                                                entry.filename().c_str(),
                                                FNM_PERIOD) == 0;
                               });
        }
      }
    }
    return failed_ ? Paths() : found;
  }

 private:
  Paths List(const fs::path& folder) {
    Paths entries;
    failed_ = failed_ || !may_list_(folder);
    if (failed_) return entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end;
         !error && entry != end; entry.increment(error)) {
      entries.push_back(entry->path());
    }
    failed_ = static_cast<bool>(error);
    std::ranges::sort(entries);
    return entries;
  }

  MayList may_list_;
  // Some of the files would be worse than none.
  bool failed_ = false;
};

std::set<std::string> SplitsNamedBy(const fs::path& path) {
  std::string name;
  for (const fs::path& part : path) {
    const std::string lower = absl::AsciiStrToLower(part.native());
    // The value of another column, as in label=valid, is no split.
    if (!absl::StrContains(lower, '=') || lower.starts_with("split=")) {
      absl::StrAppend(&name, lower, " ");
    }
  }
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

Paths ExpandName(const std::string& name, const fs::path& directory,
                 MayList may_list) {
  std::error_code ignored;
  const bool folder = fs::is_directory(directory / name, ignored);
  if (!folder && (fs::exists(directory / name, ignored) ||
                  name.find_first_of("*?[") == std::string::npos)) {
    return {directory / name};
  }
  Paths files = folder ? Lister(may_list).FilesIn(directory / name)
                       : Lister(may_list).Matching(name, directory);
  std::ranges::sort(files);
  return files;
}

absl::Status CheckOneSplit(const std::string& name, const Paths& files) {
  if (files.empty()) return absl::OkStatus();
  // The folders that all have in common say nothing.
  const auto shared = std::distance(
      files[0].begin(), std::ranges::mismatch(files[0], files.back()).in1);
  const auto own = [&](const fs::path& file) {
    fs::path rest;
    for (const fs::path& part : file | std::views::drop(shared)) rest /= part;
    return rest;
  };
  for (const fs::path& file : files) {
    if (SplitsNamedBy(own(file)) == SplitsNamedBy(own(files[0]))) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Printable(name, 200), " has the files of several splits, such as ",
        Quote(own(files[0]).native()), " and ", Quote(own(file).native()),
        "; give a pattern for one, such as train-*"));
  }
  return absl::OkStatus();
}

}  // namespace rankfold
