#include "server/api/data_roots.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/hash.h"
#include "common/shards.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// About as many as a request's inputs can name.
constexpr int kMostFilesInPlace = 2000;
constexpr int kMostFoldersListed = 10'000;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// One answer for every cause, so that it says nothing of what lies outside.
absl::Status NotInRoots(const fs::path& path) {
  return Error(
      absl::StatusCode::kNotFound, "NOT_IN_DATA_ROOT",
      absl::StrCat("the server has no file ", Printable(path.native(), 300),
                   " that it can read within a --data-root; check the "
                   "path, and that no link leads out"));
}

int64_t NanosOf(const timespec& time) {
  return absl::ToUnixNanos(absl::TimeFromTimespec(time));
}

}  // namespace

struct DataRoots::Opened {
  HeldFile held;
  v1::FindFilesResponse::Entry entry;
};

absl::StatusOr<DataRoots> DataRoots::Open(
    const std::vector<std::string>& folders,
    const std::vector<std::string>& secrets) {
  std::vector<fs::path> roots;
  for (const std::string& folder : folders) {
    std::error_code error;
    const fs::path root = fs::canonical(folder, error);
    if (error || !fs::is_directory(root, error)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--data-root: ", folder, " is not a folder; name one"));
    }
    for (const std::string& secret : secrets) {
      const fs::path path = fs::canonical(secret, error);
      if (error || !(IsWithin(path, root) || IsWithin(root, path))) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "--data-root: every user could read ", secret, " through ", folder,
          "; name a folder that has only data"));
    }
    roots.push_back(root);
  }
  return DataRoots(std::move(roots));
}

bool DataRoots::IsReference(std::string_view input) {
  return input.starts_with(kFileReference);
}

bool DataRoots::Contains(const fs::path& canonical) const {
  return std::ranges::any_of(
      roots_, [&](const fs::path& root) { return IsWithin(canonical, root); });
}

absl::StatusOr<DataRoots::Opened> DataRoots::OpenFile(
    const fs::path& path) const {
  if (empty() || !path.is_absolute() || path != path.lexically_normal()) {
    return NotInRoots(path);
  }
  // This neither waits for a pipe nor wakes a device.
  absl::StatusOr<Descriptor> file = Descriptor::Open(path, O_PATH);
  if (!file.ok()) return NotInRoots(path);
  const fs::path handle = absl::StrCat("/proc/self/fd/", file->number());
  std::error_code ignored;
  struct stat status{};
  if (!Contains(fs::read_symlink(handle, ignored)) ||
      fstat(file->number(), &status) != 0 || !S_ISREG(status.st_mode) ||
      access(handle.c_str(), R_OK) != 0) {
    return NotInRoots(path);
  }
  Opened opened{{.path = handle,
                 .lease = std::make_shared<Descriptor>(*std::move(file))}};
  opened.entry.set_path(path);
  opened.entry.set_size_bytes(status.st_size);
  opened.entry.set_modified_nanos(NanosOf(status.st_mtim));
  // A copy can keep the time of modification, but not that of the change.
  const uint64_t version =
      HashText(absl::StrCat(status.st_size, " ", NanosOf(status.st_mtim), " ",
                            NanosOf(status.st_ctim), " ", status.st_ino));
  opened.entry.set_reference(
      absl::StrCat(kFileReference, absl::Hex(version), ":", path.native()));
  return opened;
}

absl::StatusOr<v1::FindFilesResponse> DataRoots::Find(
    const std::string& path,
    const std::function<absl::Status()>& check_cancelled) const {
  std::error_code ignored;
  if (empty() || !path.starts_with('/') ||
      path != fs::path(path).lexically_normal().native() ||
      !Contains(fs::weakly_canonical(path, ignored))) {
    return NotInRoots(path);
  }
  int folders = 0;
  const std::vector<fs::path> files =
      ExpandName(path, "/", [&](const fs::path& folder) {
        return ++folders <= kMostFoldersListed && check_cancelled().ok() &&
               Contains(fs::canonical(folder, ignored));
      });
  if (files.empty()) return NotInRoots(path);
  v1::FindFilesResponse found;
  for (const fs::path& file : files) {
    absl::StatusOr<Opened> opened = OpenFile(file);
    if (!opened.ok()) return NotInRoots(path);
    if (found.files_size() == kMostFilesInPlace) {
      return Error(absl::StatusCode::kInvalidArgument, "INVALID_DATA",
                   absl::StrCat(Printable(path, 300),
                                " has more than 2,000 files; join them, or "
                                "give a pattern for fewer"));
    }
    *found.add_files() = std::move(opened->entry);
  }
  return found;
}

absl::StatusOr<HeldFile> DataRoots::Hold(const std::string& reference) const {
  const std::string path =
      reference.substr(reference.find(':', kFileReference.size()) + 1);
  ASSIGN_OR_RETURN(Opened opened, OpenFile(path));
  if (opened.entry.reference() == reference) return std::move(opened.held);
  return Error(absl::StatusCode::kFailedPrecondition, "FILE_CHANGED",
               absl::StrCat(Printable(path, 300),
                            " has changed since it was named; wait until it is "
                            "whole, and submit again"));
}

}  // namespace rankfold
