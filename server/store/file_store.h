#ifndef RANKFOLD_SERVER_STORE_FILE_STORE_H_
#define RANKFOLD_SERVER_STORE_FILE_STORE_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Immutable files, named by the SHA-256 of their content. Thread-safe.
class FileStore {
 public:
  // Both directories exist, on one file system.
  FileStore(std::filesystem::path directory, std::filesystem::path scratch)
      : directory_(std::move(directory)), scratch_(std::move(scratch)) {}

  using Append = absl::FunctionRef<absl::Status(std::string_view)>;
  // Appends the content, and returns the hash that it must have, or "".
  using Producer = absl::FunctionRef<absl::StatusOr<std::string>(Append)>;

  // After OK, the file survives a crash. After an error, nothing is left.
  absl::StatusOr<v1::File> Add(Producer produce) const;
  absl::StatusOr<v1::File> AddBytes(std::string_view content) const;

  // InvalidArgument if `sha256` is not a hash, and NotFound if it is unknown.
  absl::StatusOr<v1::File> Find(const std::string& sha256) const;

  // For a file that Add or Find returned.
  std::filesystem::path PathOf(const v1::File& file) const {
    return directory_ / file.sha256();
  }

 private:
  std::filesystem::path directory_;
  std::filesystem::path scratch_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_FILE_STORE_H_
