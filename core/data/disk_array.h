#ifndef RANKFOLD_CORE_DATA_DISK_ARRAY_H_
#define RANKFOLD_CORE_DATA_DISK_ARRAY_H_

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "common/mapped_file.h"
#include "common/status.h"

namespace rankfold {

template <typename T>
std::string_view BytesOf(std::span<T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

// An array that grows in a scratch file, so that it needs no memory of its own.
template <typename T>
class DiskArray {
 public:
  static absl::StatusOr<DiskArray> Create(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(Descriptor file, Descriptor::Create(path));
    return DiskArray(path, std::move(file));
  }

  absl::Status Add(const T& item) {
    pending_ += BytesOf(std::span(&item, 1));
    return pending_.size() < kChunkBytes
               ? absl::OkStatus()
               : file_.Write(std::exchange(pending_, {}));
  }

  // Ends the adding. The items may be changed, and live as long as this.
  absl::StatusOr<std::span<T>> Map() {
    RETURN_IF_ERROR(file_.Write(std::exchange(pending_, {})));
    ASSIGN_OR_RETURN(MappedFile mapped,
                     MappedFile::Open(path_, /*writable=*/true));
    return mapped_.emplace(std::move(mapped)).template As<T>();
  }

 private:
  DiskArray(std::filesystem::path path, Descriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}

  std::filesystem::path path_;
  Descriptor file_;
  std::string pending_;
  std::optional<MappedFile> mapped_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_DISK_ARRAY_H_
