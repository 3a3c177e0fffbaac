#include "client/data_files.h"

#include <simdjson.h>
#include <sys/stat.h>

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "common/shards.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using ServerFile = v1::FindFilesResponse::Entry;

bool IsSameFile(const fs::path& path, const ServerFile& theirs) {
  struct stat own{};
  return stat(path.c_str(), &own) == 0 && own.st_size == theirs.size_bytes() &&
         absl::TimeFromTimespec(own.st_mtim) ==
             absl::FromUnixNanos(theirs.modified_nanos());
}

// `directory` is absolute.
absl::StatusOr<std::vector<DataFile>> FindFilesOfName(const std::string& name,
                                                      const fs::path& directory,
                                                      FindOnServer find) {
  const std::string path = (directory / name).lexically_normal();
  absl::StatusOr<v1::FindFilesResponse> found = absl::NotFoundError("");
  if (simdjson::validate_utf8(path)) found = find(path);
  if (absl::IsNotFound(found.status())) found = v1::FindFilesResponse();
  RETURN_IF_ERROR(found.status());
  std::map<fs::path, ServerFile> theirs;
  for (const ServerFile& file : found->files()) theirs[file.path()] = file;

  std::vector<fs::path> paths = ExpandName(name, directory);
  std::error_code ignored;
  const bool only_there =
      !theirs.empty() && (paths.empty() || !fs::exists(paths[0], ignored));
  if (only_there) {
    paths.clear();
    for (const auto& [file, entry] : theirs) paths.push_back(file);
  }
  if (paths.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no file to read in ", Printable(path, 300),
                     "; paths are relative to the spec"));
  }
  RETURN_IF_ERROR(CheckOneSplit(name, paths));
  std::vector<DataFile> files;
  for (const fs::path& file : paths) {
    const auto same = theirs.find(file.lexically_normal());
    const bool in_place =
        same != theirs.end() && (only_there || IsSameFile(file, same->second));
    files.push_back({file, in_place ? same->second.reference() : ""});
  }
  return files;
}

}  // namespace

absl::StatusOr<std::map<std::string, DataFile>> FindDataFiles(
    const SpecFile& named, const fs::path& directory, FindOnServer find) {
  std::error_code ignored;
  const fs::path start =
      fs::weakly_canonical(fs::absolute(directory / ".", ignored), ignored);
  std::map<std::string, DataFile> files;
  for (const std::string_view part : absl::StrSplit(named.name, '\n')) {
    ASSIGN_OR_RETURN(const std::vector<DataFile> own,
                     FindFilesOfName(std::string(part), start, find));
    for (const DataFile& file : own) {
      const fs::path path = file.path.lexically_normal();
      if (path == (start / named.name).lexically_normal()) {
        files[named.name] = file;
      } else {
        files[ShardPrefix(named) + (fs::path(part).is_absolute()
                                        ? path
                                        : path.lexically_proximate(start))
                                       .native()] = file;
      }
    }
  }
  return files;
}

}  // namespace rankfold
