#ifndef RANKFOLD_SERVER_SECURITY_TOKEN_FILE_H_
#define RANKFOLD_SERVER_SECURITY_TOKEN_FILE_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/security/caller.h"

namespace rankfold {

// Lines of "NAME ROLE TOKEN", read again whenever the file changes. No error or
// log quotes a line. Thread-safe.
class TokenFile {
 public:
  // Any bad line is an error here. Later, it is logged and grants nothing.
  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(
      std::filesystem::path path);

  explicit TokenFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::optional<Caller> Find(std::string_view token);
  bool MaySubmit(const std::string& name);

 private:
  // Returns what is wrong with the file.
  std::vector<std::string> ReloadIfChanged()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path path_;
  absl::Mutex mutex_;
  std::optional<std::array<int64_t, 4>> stamp_ ABSL_GUARDED_BY(mutex_);
  // Whether reading that version failed, perhaps for want of a descriptor.
  bool unread_ ABSL_GUARDED_BY(mutex_) = false;
  // By the tokens' hashes, so that the time of a search gives none away.
  std::map<std::string, Caller> callers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_TOKEN_FILE_H_
