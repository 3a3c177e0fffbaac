#ifndef RANKFOLD_COMMON_FILES_H_
#define RANKFOLD_COMMON_FILES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rankfold {

// Well under the 4 MiB that gRPC accepts by default.
inline constexpr size_t kChunkBytes = size_t{1} << 20;

// An open file or directory. Errors name its path.
class Descriptor {
 public:
  // `flags` are those of open(2). Child processes never inherit the file.
  static absl::StatusOr<Descriptor> Open(const std::filesystem::path& path,
                                         int flags);
  // Creates or empties a file, for writing.
  static absl::StatusOr<Descriptor> Create(const std::filesystem::path& path);

  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)),
        path_(std::move(other.path_)) {}
  ~Descriptor();

  absl::Status Write(std::string_view bytes) const;
  absl::Status Sync() const;

  // For a directory: the gRPC address of the socket `name` in it, valid while
  // this object lives. It goes through /proc, because a socket's path may have
  // only 107 bytes.
  std::string SocketAddress(std::string_view name) const;

  int number() const { return number_; }

 private:
  Descriptor(int number, std::filesystem::path path)
      : number_(number), path_(std::move(path)) {}

  int number_;
  std::filesystem::path path_;
};

// An owner-only directory that is removed with this object, unless kept.
class ScratchDirectory {
 public:
  static absl::StatusOr<ScratchDirectory> Create(
      const std::filesystem::path& parent, std::string_view prefix);

  // For one that exists.
  static ScratchDirectory Adopt(std::filesystem::path path) {
    return ScratchDirectory(std::move(path));
  }

  ScratchDirectory(ScratchDirectory&& other) noexcept
      : path_(std::exchange(other.path_, {})) {}
  ~ScratchDirectory();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path Keep() { return std::exchange(path_, {}); }

 private:
  explicit ScratchDirectory(std::filesystem::path path)
      : path_(std::move(path)) {}

  std::filesystem::path path_;
};

// Passes on the file from `offset`, in pieces of at most kChunkBytes.
absl::Status ReadChunks(
    const std::filesystem::path& path, int64_t offset,
    absl::FunctionRef<absl::Status(std::string_view)> consume);

// Returns OutOfRange for a file of more than `limit` bytes.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t limit);

// The content is on disk when this returns.
absl::Status WriteFile(const std::filesystem::path& path,
                       std::string_view content);

// Atomic, and on disk when this returns.
absl::Status Rename(const std::filesystem::path& from,
                    const std::filesystem::path& to);

absl::Status SyncDirectory(const std::filesystem::path& path);
absl::Status CreateDirectories(const std::filesystem::path& path);

// ResourceExhausted, marked so that it can be told from a lack of memory.
absl::Status DiskFull(std::string_view message);
bool IsDiskFull(const absl::Status& status);

// The status for `errno`: "cannot <action> <path>: <cause>".
absl::Status FileError(std::string_view action,
                       const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_FILES_H_
