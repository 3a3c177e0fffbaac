#ifndef RANKFOLD_SERVER_STORE_UNKNOWN_FILES_H_
#define RANKFOLD_SERVER_STORE_UNKNOWN_FILES_H_

#include <filesystem>

#include "absl/status/status.h"
#include "server/store/job_store.h"

// A file is recorded in the database before it is stored. So a stored file
// with no record means that the database was lost or replaced, and never that
// the file is garbage. `root` is a state directory that no server is using.
namespace rankfold {

// Refuses a missing, empty or unused database beside stored files. It changes
// neither.
absl::Status CheckDatabaseBelongsToFiles(const std::filesystem::path& root);

// Exempts the files that `jobs` has no record of from clean-up, for good.
absl::Status ProtectUnknownFiles(const std::filesystem::path& root,
                                 JobStore& jobs);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_UNKNOWN_FILES_H_
