#include "server/store/state_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "server/store/unknown_files.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

bool HasOtherFiles(const fs::path& path) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path, ignored)) {
    // A fresh volume has this.
    if (entry.path().filename() != "lost+found") return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<StateDirectory> StateDirectory::Open(fs::path path,
                                                    int64_t least_free) {
  std::error_code ignored;
  path = fs::absolute(path, ignored);
  RETURN_IF_ERROR(CreateDirectories(path));
  ASSIGN_OR_RETURN(Descriptor handle,
                   Descriptor::Open(path, O_RDONLY | O_DIRECTORY));
  if (flock(handle.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", path);
    return absl::FailedPreconditionError(
        absl::StrCat("another rankfold-server is using ", path.native(),
                     "; stop it, or choose another --state-dir"));
  }
  const fs::path database = path / kDatabaseFile;
  RETURN_IF_ERROR(CheckFormat(database));
  RETURN_IF_ERROR(CheckDatabaseBelongsToFiles(path));
  if (!fs::exists(database, ignored) && HasOtherFiles(path)) {
    return absl::FailedPreconditionError(absl::StrCat(
        path.native(),
        " holds other files and no rankfold.db; choose an empty --state-dir"));
  }
  if (fchmod(handle.number(), S_IRWXU) != 0) return FileError("protect", path);
  auto disk = std::make_unique<DiskSpace>(path, least_free);
  ASSIGN_OR_RETURN(auto jobs, JobStore::Open(database, *disk));
  RETURN_IF_ERROR(ProtectUnknownFiles(path, *jobs));
  auto files = std::make_unique<FileStore>(path, *jobs);
  const fs::path scratch = path / "scratch";
  fs::remove_all(scratch, ignored);
  for (const char* name : {"scratch", "files", "uploads", "cache"}) {
    RETURN_IF_ERROR(
        disk->WithReserve([&] { return CreateDirectories(path / name); }));
  }
  RETURN_IF_ERROR(handle.Sync());
  return StateDirectory{path,
                        std::move(handle),
                        scratch,
                        std::move(disk),
                        std::move(jobs),
                        std::move(files)};
}

}  // namespace rankfold
