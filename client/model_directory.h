#ifndef RANKFOLD_CLIENT_MODEL_DIRECTORY_H_
#define RANKFOLD_CLIENT_MODEL_DIRECTORY_H_

#include <filesystem>

#include "absl/status/status.h"
#include "client/client.h"

namespace rankfold {

// Where a job's files go. Only the names that a model's files have are ever
// touched there.
struct ModelDirectory {
  std::filesystem::path path;
  // Whether files with those names may be lost.
  bool overwrite = false;
};

// Checks, before hours of training, that a model could be written without
// losing anything. `result` is the job's, if it has succeeded already.
absl::Status CheckModelDirectory(const ModelDirectory& directory,
                                 const v1::Result* result);

// DataLoss if the folder has a result.json that gives this file another hash.
absl::Status CheckAgainstResult(const std::filesystem::path& directory,
                                const std::string& name,
                                const std::string& sha256);

// Puts a result's files in place. Whenever this is interrupted, `directory` has
// files of one model only, and has result.json only if it has them all.
absl::Status SaveModel(const v1::Result& result, Client::Fetch fetch,
                       const ModelDirectory& directory);

// Refuses the folder that the job's adapter refers to.
absl::Status CheckBaseIsKept(const v1::Plan& plan,
                             const std::filesystem::path& directory);

// SaveModel for a succeeded job's. The next download of the same model goes on
// where an interrupted one stopped.
absl::Status DownloadModel(Client& client, const v1::Job& job,
                           const ModelDirectory& directory);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_MODEL_DIRECTORY_H_
