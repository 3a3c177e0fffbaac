#include "server/store/cleaner.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/log.h"
#include "common/sha256.h"

namespace rankfold {

namespace fs = std::filesystem;

Cleaner::~Cleaner() {
  stop_.Notify();
  if (thread_.joinable()) thread_.join();
}

void Cleaner::Run() {
  const absl::Duration interval =
      std::min({absl::Minutes(10), retention_.jobs / 2, retention_.files / 2});
  absl::Time swept = absl::InfinitePast();
  bool was_full = false;
  int64_t deletions = 0;
  do {
    const bool full = state_.disk->Full();
    if (absl::Now() - swept >= interval || (full && !was_full)) {
      Sweep();
      swept = absl::Now();
    }
    was_full = full;
    const int64_t deleted = state_.jobs->deletions();
    std::set<std::string> suspects = state_.jobs->Dropped();
    suspects.merge(state_.files->leases().Released());
    for (const std::string& sha256 : suspects) {
      RemoveIfUnused(sha256, retention_.files);
    }
    if (std::exchange(deletions, deleted) != deleted) SweepCache();
  } while (!stop_.WaitForNotificationWithTimeout(absl::Milliseconds(200)));
}

void Cleaner::Sweep() {
  if (retention_.jobs != absl::InfiniteDuration()) ExpireJobs();
  state_.jobs->DeleteStrayLogs().IgnoreError();
  for (const std::string& sha256 :
       state_.jobs->UnreferencedFiles().value_or(std::set<std::string>())) {
    if (stop_.HasBeenNotified()) return;
    RemoveIfUnused(sha256, retention_.files);
  }
  RemovePartialUploads(retention_.files);
  MakeRoom([&] { return !state_.disk->Full(); });
  SweepCache();
}

void Cleaner::MakeRoom(absl::FunctionRef<bool()> enough,
                       const std::set<std::string>* among) {
  // This still lets a submission use what it has uploaded.
  constexpr absl::Duration kGrace = absl::Minutes(10);
  if (enough()) return;
  // Those of other owners would free nothing of a quota.
  if (among == nullptr) RemovePartialUploads(kGrace);
  std::vector<std::pair<absl::Duration, std::string>> by_age;
  for (const std::string& sha256 :
       state_.jobs->UnreferencedFiles().value_or(std::set<std::string>())) {
    if (among == nullptr || among->contains(sha256)) {
      by_age.emplace_back(UnusedFor(state_.path / "files" / sha256), sha256);
    }
  }
  std::ranges::sort(by_age, std::greater());
  for (const auto& [age, sha256] : by_age) {
    if (enough()) return;
    RemoveIfUnused(sha256, state_.files->IsIdle(sha256)
                               ? -absl::InfiniteDuration()
                               : kGrace);
  }
}

void Cleaner::RemovePartialUploads(absl::Duration keep) {
  for (const std::string& name : HashesIn(state_.path / "uploads")) {
    const fs::path partial = state_.path / "uploads" / name;
    state_.files->leases().IfUnused(name, [&] {
      if (UnusedFor(partial) >= keep) unlink(partial.c_str());
    });
  }
}

// Tokenised data holds what its files held, so it goes with them.
void Cleaner::SweepCache() {
  const auto is_gone = [&](const std::string& sha256) {
    std::error_code ignored;
    return IsSha256(sha256) &&
           !fs::exists(state_.path / "files" / sha256, ignored);
  };
  for (const std::string& name : HashesIn(state_.path / "cache")) {
    const fs::path entry = state_.path / "cache" / name;
    const std::vector<std::string> files =
        absl::StrSplit(ReadFile(entry, kChunkBytes).value_or(""), ' ');
    if (!IsSha256(files[0]) || std::ranges::none_of(files, is_gone)) continue;
    RemoveIfUnused(files[0], -absl::InfiniteDuration());
    if (is_gone(files[0])) unlink(entry.c_str());
  }
}

void Cleaner::ExpireJobs() {
  const absl::Time limit = absl::Now() - retention_.jobs;
  for (const std::string& id :
       state_.jobs->EndedBefore(limit).value_or(std::vector<std::string>())) {
    const absl::StatusOr<JobRecord> record = state_.jobs->Find(id);
    if (!record.ok() || stop_.HasBeenNotified()) continue;
    // Every download holds the job's result.json, and marks it as used.
    const std::string& result = record->result_file().sha256();
    state_.files->leases().IfUnused(result, [&] {
      if (!result.empty() &&
          UnusedFor(state_.path / "files" / result) < retention_.jobs) {
        return;
      }
      // The id may have been deleted and used again meanwhile.
      const auto still_old = [&](const v1::Job& job) {
        return job.end_time().seconds() < absl::ToUnixSeconds(limit)
                   ? absl::OkStatus()
                   : absl::AbortedError("");
      };
      if (state_.jobs->Delete(id, still_old).ok()) {
        Log(Level::kInfo, "deleted a job that was past --keep-jobs",
            {{"job_id", id}});
      }
    });
  }
}

void Cleaner::RemoveIfUnused(const std::string& sha256, absl::Duration keep) {
  JobStore& jobs = *state_.jobs;
  const fs::path path = state_.path / "files" / sha256;
  // Whoever is about to name a file in a row holds a lease on it. When the
  // database cannot say, the file stays.
  state_.files->leases().IfUnused(sha256, [&] {
    if (!jobs.IsRemovable(sha256).value_or(false)) return;
    const bool uploaded = jobs.HasUploader(sha256).value_or(true);
    if (uploaded && UnusedFor(path) < keep) return;
    if (unlink(path.c_str()) != 0 && errno != ENOENT) return;
    state_.files->ClearIdle(sha256);
    // The next sweep finds a record that stays.
    jobs.ForgetFile(sha256).IgnoreError();
  });
}

}  // namespace rankfold
