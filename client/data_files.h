#ifndef RANKFOLD_CLIENT_DATA_FILES_H_
#define RANKFOLD_CLIENT_DATA_FILES_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/spec_files.h"
#include "rankfold/v1/training_service.pb.h"

namespace rankfold {

struct DataFile {
  std::filesystem::path path;
  // Set if the server reads it in place.
  std::string reference;
};

using FindOnServer = absl::FunctionRef<absl::StatusOr<v1::FindFilesResponse>(
    const std::string& path)>;

// What a file, a folder, a pattern or a list with a name on each line stands
// for, by its keys among a job's inputs. Relative names start at `directory`.
// The server's file is used only if this machine has the same one or none.
absl::StatusOr<std::map<std::string, DataFile>> FindDataFiles(
    const SpecFile& named, const std::filesystem::path& directory,
    FindOnServer find);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_DATA_FILES_H_
