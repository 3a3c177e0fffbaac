#ifndef RANKFOLD_SERVER_STORE_JOB_STORE_H_
#define RANKFOLD_SERVER_STORE_JOB_STORE_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "rankfold/internal/worker_service.pb.h"
#include "server/store/database.h"

namespace rankfold {

using internal::JobRecord;

// The version of the state directory: its tables, records and files.
inline constexpr int kStateFormatVersion = 1;

// Durable jobs and their event logs. Thread-safe.
class JobStore {
 public:
  // Creates the database if it is absent. One of a newer format is refused and
  // left untouched.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(
      const std::filesystem::path& path);

  explicit JobStore(Database database) : database_(std::move(database)) {}

  // Adds or replaces the record and appends `events`, all or nothing. Sets the
  // events' sequence, attempt and time. After OK, all survive a crash.
  absl::Status Save(const JobRecord& record, std::vector<v1::Event> events);

  // Returns NotFound for an unknown id.
  absl::StatusOr<JobRecord> Find(const std::string& job_id);

  struct Page {
    std::vector<JobRecord> records;
    // The `before` of the next page, or 0 if there is none.
    int64_t next = 0;
  };
  // Newest first. A `before` of 0 starts at the newest job.
  absl::StatusOr<Page> List(int64_t before, int count);

  // Oldest first.
  absl::StatusOr<std::vector<JobRecord>> Unfinished();

  absl::StatusOr<int64_t> Count(v1::Job::State state);

  // The sequence of a job's latest event.
  absl::StatusOr<int64_t> LastSequence(const std::string& job_id);

  struct LogPart {
    std::vector<v1::Event> events;
    // The job has ended, and there are no events after `after`.
    bool ended = false;
  };
  // Some events that follow `after`. Waits up to `patience` for one.
  absl::StatusOr<LogPart> ReadLog(const std::string& job_id, int64_t after,
                                  absl::Duration patience);

 private:
  absl::StatusOr<int64_t> LastSequenceLocked(const std::string& job_id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  absl::CondVar saved_;
  Database database_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_JOB_STORE_H_
