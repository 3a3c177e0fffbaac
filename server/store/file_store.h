#ifndef RANKFOLD_SERVER_STORE_FILE_STORE_H_
#define RANKFOLD_SERVER_STORE_FILE_STORE_H_

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rankfold/v1/job.pb.h"
#include "server/store/job_store.h"
#include "server/store/leases.h"

namespace rankfold {

// A stored file. It is not cleaned up while this lives, so keep this until the
// row that names the file has been committed.
struct HeldFile {
  v1::File file;
  std::filesystem::path path;
  Lease lease;
};

// Immutable files, named by the SHA-256 of their content. A file's modification
// time is that of its last use. Thread-safe.
class FileStore {
 public:
  // `root` has the directories files, uploads and scratch. `jobs` gets a record
  // of every file, and must outlive this.
  FileStore(std::filesystem::path root, JobStore& jobs)
      : root_(std::move(root)), jobs_(jobs) {}

  using Append = absl::FunctionRef<absl::Status(std::string_view)>;
  // Appends the content, and returns the hash that it must have, or "".
  using Producer = absl::FunctionRef<absl::StatusOr<std::string>(Append)>;

  // After OK, the file survives a crash. After an error, nothing is left.
  absl::StatusOr<HeldFile> Add(Producer produce);
  absl::StatusOr<HeldFile> AddBytes(std::string_view content);

  // As Add, but goes on from `offset` of the owner's earlier upload, and keeps
  // what has come if `produce` returns Cancelled.
  absl::StatusOr<HeldFile> Upload(const std::string& owner,
                                  const std::string& sha256, int64_t offset,
                                  Producer produce);
  int64_t UploadedBytes(const std::string& owner,
                        const std::string& sha256) const;

  // InvalidArgument if `sha256` is not a hash, and NotFound if it is unknown.
  absl::StatusOr<HeldFile> Find(const std::string& sha256);

  // Removes the file, and returns DataLoss, if its content is not what its name
  // says.
  absl::Status DropIfDamaged(const std::string& sha256);

  // Notes that no call is about to use the file, until the next Find.
  void MarkIdle(const std::string& sha256);
  void ClearIdle(const std::string& sha256);
  bool IsIdle(const std::string& sha256);

  // Files and partial uploads are leased by their names.
  Leases& leases() { return leases_; }

 private:
  absl::StatusOr<HeldFile> Complete(const std::filesystem::path& partial,
                                    int64_t offset, Producer produce);
  std::filesystem::path PartialPath(const std::string& owner,
                                    const std::string& sha256) const;

  std::filesystem::path root_;
  JobStore& jobs_;
  Leases leases_;
  absl::Mutex mutex_;
  std::set<std::string> idle_ ABSL_GUARDED_BY(mutex_);
};

absl::Status CheckSha256(const std::string& text);
absl::Status FileNotFound(const std::string& sha256);

// The names in `directory` that are hashes. The server writes no others.
std::vector<std::string> HashesIn(const std::filesystem::path& directory);

void MarkUsed(const std::filesystem::path& path);
// Infinite if there is no such file.
absl::Duration UnusedFor(const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_FILE_STORE_H_
