#ifndef RANKFOLD_CLIENT_MODEL_SOURCE_H_
#define RANKFOLD_CLIENT_MODEL_SOURCE_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/hub.h"

namespace rankfold {

// By their names within the model.
using ModelFiles = std::map<std::string, std::filesystem::path>;

struct LocalModel {
  // An adapter's have its base's weights, unless those are a job's.
  ModelFiles files;
  // Its folder's absolute path, or its commit on the hub.
  std::string origin;
};

// The files of a folder, or else of a model on Hugging Face's hub. A relative
// name starts at `directory`. `check` gets those that are not weights, before
// any of these is fetched.
absl::StatusOr<LocalModel> FindModelFiles(
    const std::string& model, const std::filesystem::path& directory,
    const Notify& notify,
    absl::FunctionRef<absl::Status(const ModelFiles&)> check);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_MODEL_SOURCE_H_
