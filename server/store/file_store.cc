#include "server/store/file_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/errors.h"
#include "common/hashed_file.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {

namespace fs = std::filesystem;

namespace {

// Copies less if the file has gone meanwhile, which the checksum then shows.
absl::Status CopyStart(const fs::path& path, int64_t bytes,
                       FileStore::Append append) {
  absl::Status written;
  ReadChunks(path, 0, [&](std::string_view chunk) {
    chunk = chunk.substr(0, bytes);
    bytes -= std::ssize(chunk);
    written = append(chunk);
    return written.ok() && bytes > 0 ? written : absl::CancelledError();
  }).IgnoreError();
  return written;
}

}  // namespace

absl::Status CheckSha256(const std::string& text) {
  if (IsSha256(text)) return absl::OkStatus();
  return Error(
      absl::StatusCode::kInvalidArgument, "INVALID_SHA256",
      absl::StrCat(Quote(text),
                   " is not a SHA-256; give 64 lower-case hexadecimal digits"));
}

absl::Status FileNotFound(const std::string& sha256) {
  return Error(absl::StatusCode::kNotFound, kFileNotFound,
               absl::StrCat("this server has no file ", sha256, "; upload it"));
}

std::vector<std::string> HashesIn(const fs::path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end;
       !error && entry != end; entry.increment(error)) {
    if (std::string name = entry->path().filename(); IsSha256(name)) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

void MarkUsed(const fs::path& path) {
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

absl::Duration UnusedFor(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return absl::InfiniteDuration();
  return absl::Now() - absl::TimeFromTimespec(status.st_mtim);
}

absl::StatusOr<HeldFile> FileStore::Complete(const fs::path& partial,
                                             int64_t offset, Producer produce) {
  ASSIGN_OR_RETURN(HashedFile output, HashedFile::Open(partial, offset));
  ASSIGN_OR_RETURN(
      const std::string expected,
      produce([&](std::string_view bytes) { return output.Append(bytes); }));
  ASSIGN_OR_RETURN(const v1::File file, output.Finish());
  if (!expected.empty() && expected != file.sha256()) {
    return Error(absl::StatusCode::kInvalidArgument, "CHECKSUM_MISMATCH",
                 "the upload does not have the announced SHA-256; if the file "
                 "was changing, wait and send it again");
  }
  HeldFile held{file, root_ / "files" / file.sha256(),
                leases_.Take(file.sha256())};
  RETURN_IF_ERROR(jobs_.RecordFile(file.sha256()));
  MarkUsed(partial);
  ClearIdle(file.sha256());
  RETURN_IF_ERROR(Rename(partial, held.path));
  return held;
}

absl::StatusOr<HeldFile> FileStore::Add(Producer produce) {
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(root_ / "scratch", "upload-"));
  return Complete(scratch.path() / "file", 0, produce);
}

absl::StatusOr<HeldFile> FileStore::AddBytes(std::string_view content) {
  return Add([&](Append append) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(append(content));
    return "";
  });
}

// One owner's part must not help another, who may know only the hash.
fs::path FileStore::PartialPath(const std::string& owner,
                                const std::string& sha256) const {
  return root_ / "uploads" / Sha256Of(absl::StrCat(sha256, " ", owner));
}

int64_t FileStore::UploadedBytes(const std::string& owner,
                                 const std::string& sha256) const {
  return SizeOrZero(PartialPath(owner, sha256));
}

absl::StatusOr<HeldFile> FileStore::Upload(const std::string& owner,
                                           const std::string& sha256,
                                           int64_t offset, Producer produce) {
  const fs::path partial = PartialPath(owner, sha256);
  const Lease lease =
      sha256.empty() ? nullptr : leases_.TakeAlone(partial.filename());
  const int64_t kept = SizeOrZero(partial);
  if (offset < 0 || offset > kept) {
    return Error(absl::StatusCode::kOutOfRange, "INVALID_OFFSET",
                 absl::StrCat("offset: choose from 0 to ", kept));
  }
  // Another call has the part, perhaps on a connection that is dead by now.
  if (lease == nullptr) {
    return Add([&](Append append) -> absl::StatusOr<std::string> {
      RETURN_IF_ERROR(CopyStart(partial, offset, append));
      return produce(append);
    });
  }
  absl::StatusOr<HeldFile> held = Complete(partial, offset, produce);
  if (!held.ok() && !absl::IsCancelled(held.status())) unlink(partial.c_str());
  return held;
}

absl::StatusOr<HeldFile> FileStore::Find(const std::string& sha256) {
  RETURN_IF_ERROR(CheckSha256(sha256));
  HeldFile held{.path = root_ / "files" / sha256,
                .lease = leases_.Take(sha256)};
  std::error_code error;
  held.file.set_sha256(sha256);
  held.file.set_size_bytes(
      static_cast<int64_t>(fs::file_size(held.path, error)));
  if (error) return FileNotFound(sha256);
  MarkUsed(held.path);
  ClearIdle(sha256);
  return held;
}

void FileStore::MarkIdle(const std::string& sha256) {
  const absl::MutexLock lock(mutex_);
  idle_.insert(sha256);
}

void FileStore::ClearIdle(const std::string& sha256) {
  const absl::MutexLock lock(mutex_);
  idle_.erase(sha256);
}

bool FileStore::IsIdle(const std::string& sha256) {
  const absl::MutexLock lock(mutex_);
  return idle_.contains(sha256);
}

absl::Status FileStore::DropIfDamaged(const std::string& sha256) {
  ASSIGN_OR_RETURN(const HeldFile held, Find(sha256));
  const absl::StatusOr<std::string> actual = Sha256OfFile(held.path);
  // Unknown is the code of EIO, as from a bad sector.
  if (actual.ok() ? *actual == sha256 : !absl::IsUnknown(actual.status())) {
    return actual.status();
  }
  unlink(held.path.c_str());
  Log(Level::kError, "removed a damaged file", {{"sha256", sha256}});
  return Error(absl::StatusCode::kDataLoss, "FILE_DAMAGED",
               absl::StrCat("the server's copy of ", sha256,
                            " was damaged, and has been removed; submit again, "
                            "and check the server's disk"));
}

}  // namespace rankfold
