#ifndef RANKFOLD_CLIENT_MODEL_SOURCE_H_
#define RANKFOLD_CLIENT_MODEL_SOURCE_H_

#include <filesystem>
#include <map>
#include <string>

#include "client/hub.h"

namespace rankfold {

// The files that a job needs of `model`, by name. It is a folder, relative to
// `directory`, or else a Hugging Face name, which is downloaded.
absl::StatusOr<std::map<std::string, std::filesystem::path>> FindModelFiles(
    const std::string& model, const std::filesystem::path& directory,
    const Notify& notify);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_MODEL_SOURCE_H_
