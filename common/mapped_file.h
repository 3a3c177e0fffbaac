#ifndef RANKFOLD_COMMON_MAPPED_FILE_H_
#define RANKFOLD_COMMON_MAPPED_FILE_H_

#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace rankfold {

// A whole file in memory that the kernel can take back at any time.
class MappedFile {
 public:
  // With `writable`, changes reach the file.
  static absl::StatusOr<MappedFile> Open(const std::filesystem::path& path,
                                         bool writable = false);

  MappedFile(MappedFile&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})) {}
  ~MappedFile();

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

  template <typename T>
  std::span<T> As() const {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  explicit MappedFile(std::span<char> bytes) : bytes_(bytes) {}

  std::span<char> bytes_;
};

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_MAPPED_FILE_H_
