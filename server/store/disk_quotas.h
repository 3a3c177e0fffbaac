#ifndef RANKFOLD_SERVER_STORE_DISK_QUOTAS_H_
#define RANKFOLD_SERVER_STORE_DISK_QUOTAS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/store/cleaner.h"
#include "server/store/state_directory.h"

namespace rankfold {

// Finds room for callers' files, on the disk and within each owner's quota.
// Files that nothing needs give way first. Thread-safe.
class DiskQuotas {
 public:
  // The references must outlive this. A `limit` of 0 is none.
  DiskQuotas(const StateDirectory& state, Cleaner& cleaner, int64_t limit)
      : state_(state), cleaner_(cleaner), limit_(limit) {}

  // The room of one file that is being written.
  class Claim {
   public:
    // An admin is no `owner`.
    Claim(DiskQuotas& quotas, std::optional<std::string> owner);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Asks for `added` more bytes, with which the file has `length`.
    absl::Status Grow(int64_t length, int64_t added);
    // For an upload that may break off and leave a part.
    void Announce(const std::string& sha256);

   private:
    bool Fits();

    DiskQuotas& quotas_;
    std::optional<std::string> owner_;
    std::string sha256_;
    int64_t length_ = 0;
    // The owner's other files, as of that version of the account.
    int64_t stored_ = 0;
    int64_t version_ = -1;
  };

  int64_t limit() const { return limit_; }
  // By owner. Empty without a limit.
  std::map<std::string, int64_t> Usage();

 private:
  struct Account {
    int64_t claimed = 0;
    // Rises when a claim ends.
    int64_t version = 0;
    // Of the uploads that broke off.
    std::set<std::string> parts;
  };

  int64_t StoredBytes(const std::string& owner);

  const StateDirectory& state_;
  Cleaner& cleaner_;
  const int64_t limit_;
  absl::Mutex mutex_;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_DISK_QUOTAS_H_
