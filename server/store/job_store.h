#ifndef RANKFOLD_SERVER_STORE_JOB_STORE_H_
#define RANKFOLD_SERVER_STORE_JOB_STORE_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/store/database.h"
#include "server/store/disk_space.h"
#include "server/store/schema.h"

namespace rankfold {

// Whether a caller may act on a job. It runs under the lock that guards the
// act.
using JobCheck = absl::FunctionRef<absl::Status(const v1::Job&)>;

// Durable jobs, their event logs, and who needs which file. After OK, a change
// survives a crash. Thread-safe; reading never waits for a write.
class JobStore {
 public:
  // Creates or migrates the database. `disk` must outlive the store.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(
      const std::filesystem::path& path, DiskSpace& disk);

  JobStore(Database writer, Database lookups, Database scans, DiskSpace& disk)
      : disk_(disk),
        writer_{std::move(writer)},
        lookups_{std::move(lookups)},
        scans_{std::move(scans)} {}

  // Called after a job has changed. It must not block, or call the store.
  using Observer = std::function<void(const std::string& job_id, bool deleted)>;
  void SetObserver(Observer observer);

  // Adds or replaces the record and appends `events`, all or nothing. Sets the
  // events' sequence, attempt and time. With `existing`, it fails if the job
  // has been deleted.
  absl::Status Save(const JobRecord& record, std::vector<v1::Event> events,
                    bool existing = false);

  // Removes a job that has ended, and returns it. Its owner's claim to its
  // inputs ends too.
  absl::StatusOr<v1::Job> Delete(const std::string& job_id, JobCheck check);
  // How many jobs that has removed so far.
  int64_t deletions() const { return deletions_; }
  // Finishes any deletion that a crash or an error cut short.
  absl::Status DeleteStrayLogs();

  // Returns NotFound for an unknown id.
  absl::StatusOr<JobRecord> Find(const std::string& job_id);

  struct Filter {
    // Any, if empty. The same holds for `owner`.
    std::set<v1::Job::State> states;
    std::string owner;
    std::map<std::string, std::string> labels;
  };
  struct Listed {
    // Rises with the time of creation.
    int64_t number;
    std::string job_id;
  };
  // Newest first, with numbers below `before`.
  absl::StatusOr<std::vector<Listed>> List(const Filter& filter, int64_t before,
                                           int count);

  // Oldest first.
  absl::StatusOr<std::vector<JobRecord>> Unfinished();
  absl::StatusOr<std::vector<std::string>> EndedBefore(absl::Time time);
  absl::StatusOr<int64_t> Count(v1::Job::State state);

  // The sequence of a job's latest event.
  absl::StatusOr<int64_t> LastSequence(const std::string& job_id);

  struct LogPart {
    std::vector<v1::Event> events;
    // Whether there are further events already.
    bool more = false;
    // The job has ended, and no event follows these.
    bool ended = false;
  };
  // Some of the events that follow `after`.
  absl::StatusOr<LogPart> ReadLog(const std::string& job_id, int64_t after);

  // An uploader may refer to a file for as long as it is stored.
  absl::Status AddUploader(const std::string& sha256, const std::string& owner);
  absl::StatusOr<bool> IsUploader(const std::string& sha256,
                                  const std::string& owner);
  absl::StatusOr<bool> HasUploader(const std::string& sha256);

  // An owner's uploads, and what that owner's jobs need.
  absl::StatusOr<std::set<std::string>> FilesOwnedBy(const std::string& owner);
  absl::StatusOr<std::set<std::string>> Owners();

  // Call before storing a file, so that a crash leaves none without a record.
  absl::Status RecordFile(const std::string& sha256);
  // Call after removing one.
  absl::Status ForgetFile(const std::string& sha256);
  // Every file that there is a record of.
  absl::StatusOr<std::set<std::string>> KnownFiles();

  // The recorded files that no job needs.
  absl::StatusOr<std::set<std::string>> UnreferencedFiles();
  // Whether the file is one of those, and is not protected.
  absl::StatusOr<bool> IsRemovable(const std::string& sha256);

  // Protected files outlast every job and upload that names them.
  absl::Status Protect(const std::set<std::string>& files);
  absl::Status UnprotectAll();
  absl::StatusOr<std::set<std::string>> ProtectedFiles();

  // The files that jobs have stopped needing since the previous call.
  std::set<std::string> Dropped();

 private:
  struct Connection {
    absl::StatusOr<std::vector<Database::Row>> Query(
        const char* sql, std::initializer_list<Database::Argument> arguments);
    absl::StatusOr<int64_t> QueryInteger(
        const char* sql, std::initializer_list<Database::Argument> arguments);

    Database database ABSL_GUARDED_BY(mutex);
    absl::Mutex mutex;
  };
  using Files = std::set<std::string>;

  // `work` returns the files that it dropped, and may run more than once.
  absl::Status Write(absl::FunctionRef<absl::StatusOr<Files>(Database&)> work,
                     const std::string& job_id = "", bool deleted = false);
  absl::Status DeleteLog(const std::string& job_id);

  DiskSpace& disk_;
  std::atomic<int64_t> deletions_ = 0;
  Connection writer_;
  // Apart, so that a long scan does not delay a call that needs one row.
  Connection lookups_;
  Connection scans_;
  Observer observer_ ABSL_GUARDED_BY(writer_.mutex);
  Files dropped_ ABSL_GUARDED_BY(writer_.mutex);
};

absl::Status JobNotFound(const std::string& job_id);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_JOB_STORE_H_
