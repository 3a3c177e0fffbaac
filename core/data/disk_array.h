#ifndef RANKFOLD_CORE_DATA_DISK_ARRAY_H_
#define RANKFOLD_CORE_DATA_DISK_ARRAY_H_

#include <filesystem>
#include <functional>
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

struct Scratch {
  // An empty directory.
  std::filesystem::path directory;
  // Is asked before so many bytes are written there.
  std::function<absl::Status(int64_t)> check_room;
};

// An array that grows in a scratch file, so that it needs no memory of its own.
template <typename T>
class DiskArray {
 public:
  static absl::StatusOr<DiskArray> Create(const Scratch& scratch,
                                          std::string_view name) {
    const std::filesystem::path path = scratch.directory / name;
    ASSIGN_OR_RETURN(Descriptor file, Descriptor::Create(path));
    return DiskArray(path, std::move(file), scratch.check_room);
  }

  absl::Status Add(const T& item) {
    pending_ += BytesOf(std::span(&item, 1));
    return pending_.size() < kChunkBytes ? absl::OkStatus() : Flush();
  }

  // Ends the adding. The items may be changed, and live as long as this.
  absl::StatusOr<std::span<T>> Map() {
    RETURN_IF_ERROR(Flush());
    ASSIGN_OR_RETURN(MappedFile mapped,
                     MappedFile::Open(path_, /*writable=*/true));
    return mapped_.emplace(std::move(mapped)).template As<T>();
  }

 private:
  DiskArray(std::filesystem::path path, Descriptor file,
            std::function<absl::Status(int64_t)> check_room)
      : path_(std::move(path)),
        file_(std::move(file)),
        check_room_(std::move(check_room)) {}

  absl::Status Flush() {
    RETURN_IF_ERROR(check_room_(std::ssize(pending_)));
    return file_.Write(std::exchange(pending_, {}));
  }

  std::filesystem::path path_;
  Descriptor file_;
  std::function<absl::Status(int64_t)> check_room_;
  std::string pending_;
  std::optional<MappedFile> mapped_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_DISK_ARRAY_H_
