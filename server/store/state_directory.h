#ifndef RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_
#define RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "server/store/disk_space.h"
#include "server/store/file_store.h"
#include "server/store/job_store.h"

namespace rankfold {

// Everything that a server keeps. Only one server has it at a time.
struct StateDirectory {
  // Creates or migrates it. A directory that holds anything else, has an
  // unknown format, or has lost its database is refused untouched. See
  // DiskSpace for `least_free`.
  static absl::StatusOr<StateDirectory> Open(std::filesystem::path path,
                                             int64_t least_free = 0);

  std::filesystem::path path;
  // The directory itself, which holds the lock.
  Descriptor handle;
  // Emptied at every start.
  std::filesystem::path scratch;
  std::unique_ptr<DiskSpace> disk;
  std::unique_ptr<JobStore> jobs;
  std::unique_ptr<FileStore> files;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_
