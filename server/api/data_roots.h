#ifndef RANKFOLD_SERVER_API_DATA_ROOTS_H_
#define RANKFOLD_SERVER_API_DATA_ROOTS_H_

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/store/file_store.h"

namespace rankfold {

// The folders whose files the server reads in place. Thread-safe.
class DataRoots {
 public:
  // Refuses a folder that has one of `secrets` in it, or lies in one.
  static absl::StatusOr<DataRoots> Open(
      const std::vector<std::string>& folders,
      const std::vector<std::string>& secrets);

  // Whether a value of a job's inputs came from Find, and is not a hash.
  static bool IsReference(std::string_view input);

  bool empty() const { return roots_.empty(); }

  absl::StatusOr<v1::FindFilesResponse> Find(
      const std::string& path,
      const std::function<absl::Status()>& check_cancelled) const;

  // The result's path stays that of the checked file while its lease lives,
  // whatever is renamed or linked meanwhile. An error if the file has changed.
  absl::StatusOr<HeldFile> Hold(const std::string& reference) const;

 private:
  struct Opened;

  explicit DataRoots(std::vector<std::filesystem::path> roots)
      : roots_(std::move(roots)) {}

  bool Contains(const std::filesystem::path& canonical) const;
  absl::StatusOr<Opened> OpenFile(const std::filesystem::path& path) const;

  // With no links.
  std::vector<std::filesystem::path> roots_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_DATA_ROOTS_H_
