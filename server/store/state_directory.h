#ifndef RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_
#define RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "server/store/file_store.h"
#include "server/store/job_store.h"

namespace rankfold {

// Everything that a server keeps. Only one server has it at a time.
struct StateDirectory {
  // Creates it if need be. A directory that holds anything else is refused.
  static absl::StatusOr<StateDirectory> Open(std::filesystem::path path);

  std::filesystem::path path;
  // The directory itself, which holds the lock.
  Descriptor handle;
  // Emptied at every start.
  std::filesystem::path scratch;
  std::unique_ptr<JobStore> jobs;
  FileStore files;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_STATE_DIRECTORY_H_
