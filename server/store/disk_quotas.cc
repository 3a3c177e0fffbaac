#include "server/store/disk_quotas.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/hashed_file.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {

DiskQuotas::Claim::Claim(DiskQuotas& quotas, std::optional<std::string> owner)
    : quotas_(quotas),
      owner_(quotas.limit_ > 0 ? std::move(owner) : std::nullopt) {}

DiskQuotas::Claim::~Claim() {
  if (!owner_) return;
  const absl::MutexLock lock(quotas_.mutex_);
  Account& account = quotas_.accounts_[*owner_];
  account.claimed -= length_;
  ++account.version;
  if (!sha256_.empty()) account.parts.insert(sha256_);
}

void DiskQuotas::Claim::Announce(const std::string& sha256) {
  if (!owner_) return;
  const absl::MutexLock lock(quotas_.mutex_);
  quotas_.accounts_[*owner_].parts.erase(sha256_ = sha256);
}

bool DiskQuotas::Claim::Fits() {
  int64_t claimed = 0;
  bool stale = false;
  {
    const absl::MutexLock lock(quotas_.mutex_);
    const Account& account = quotas_.accounts_[*owner_];
    claimed = account.claimed;
    stale = std::exchange(version_, account.version) != account.version;
  }
  if (stale || stored_ + claimed > quotas_.limit_) {
    stored_ = quotas_.StoredBytes(*owner_);
  }
  return stored_ + claimed <= quotas_.limit_;
}

absl::Status DiskQuotas::Claim::Grow(int64_t length, int64_t added) {
  const StateDirectory& state = quotas_.state_;
  if (owner_) {
    {
      const absl::MutexLock lock(quotas_.mutex_);
      if (length > length_) {
        quotas_.accounts_[*owner_].claimed +=
            length - std::exchange(length_, length);
      }
    }
    if (!Fits() && length <= quotas_.limit_) {
      ASSIGN_OR_RETURN(const auto own, state.jobs->FilesOwnedBy(*owner_));
      quotas_.cleaner_.MakeRoom([&] { return Fits(); }, &own);
    }
    if (!Fits()) {
      return Error(
          absl::StatusCode::kResourceExhausted, "QUOTA_EXCEEDED",
          absl::StrCat(
              *owner_, " has ", FormatBytes(stored_), " on the server",
              length > 0
                  ? absl::StrCat(" and needs ", FormatBytes(length), " more")
                  : "",
              ", where its --max-owner-disk is ", FormatBytes(quotas_.limit_),
              "; delete jobs, wait ten minutes for unused uploads to give way, "
              "or ask its operator"));
    }
  }
  quotas_.cleaner_.MakeRoom([&] { return state.disk->CheckRoom(added).ok(); });
  return state.disk->CheckRoom(added);
}

int64_t DiskQuotas::StoredBytes(const std::string& owner) {
  int64_t bytes = 0;
  for (const std::string& sha256 :
       state_.jobs->FilesOwnedBy(owner).value_or(std::set<std::string>())) {
    bytes += SizeOrZero(state_.path / "files" / sha256);
  }
  const absl::MutexLock lock(mutex_);
  std::erase_if(accounts_[owner].parts, [&](const std::string& sha256) {
    const int64_t kept = state_.files->UploadedBytes(owner, sha256);
    bytes += kept;
    return kept == 0;
  });
  return bytes;
}

std::map<std::string, int64_t> DiskQuotas::Usage() {
  std::map<std::string, int64_t> usage;
  if (limit_ == 0) return usage;
  for (const std::string& owner :
       state_.jobs->Owners().value_or(std::set<std::string>())) {
    if (!owner.empty()) usage[owner] = StoredBytes(owner);
  }
  return usage;
}

}  // namespace rankfold
