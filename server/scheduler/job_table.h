#ifndef RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_
#define RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_

#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/scheduler/clock.h"
#include "server/store/job_store.h"
#include "server/telemetry/server_metrics.h"
#include "server/telemetry/server_snapshot.h"

namespace rankfold {

// The job that has the id of `wanted` already, or nothing. AlreadyExists if it
// has another owner, spec, data or pretrained model.
absl::StatusOr<std::optional<v1::Job>> FindSameJob(JobStore& store,
                                                   const JobRecord& wanted);

// How an attempt ended, if not in success.
struct AttemptOutcome {
  enum Kind : uint8_t {
    // The job goes on later, and spends no retry.
    kInterrupted,
    // The worker's fault, for which the job spends one.
    kLost,
    // The job's own fault.
    kFailed,
  };
  Kind kind;
  absl::Status cause;
  // What the next attempt needs. See JobRecord.
  int64_t disk_bytes = 0;
  bool alone = false;
  absl::Duration run_time;
};

enum class JobAction : uint8_t { kCancel, kPause, kResume };

// Gives a job's new `shared_with`, under the lock that guards the change.
using ShareRule =
    absl::FunctionRef<absl::StatusOr<std::set<std::string>>(const v1::Job&)>;

// Such as "cancel".
std::string_view VerbOf(JobAction action);

v1::SchedulingSpec::Priority PriorityOf(const v1::Job& job);

// Every change of a job's state. A change is stored, with its event, before it
// shows here, so an error leaves the job as it was. Not thread-safe.
class JobTable {
 public:
  // The references must outlive this.
  JobTable(JobStore& store, ServerMetrics& metrics, const Clock& clock,
           int retries)
      : store_(store), metrics_(metrics), clock_(clock), retries_(retries) {}

  absl::Status Recover();
  // The id must be new.
  absl::StatusOr<v1::Job> Add(JobRecord record);
  // Repeating an action changes nothing.
  absl::StatusOr<v1::Job> ApplyAction(JobAction action,
                                      const std::string& job_id,
                                      JobCheck check);

  int64_t unfinished() const { return std::ssize(unfinished_); }
  // By priority, and then by age. Each is valid until its job ends, but its
  // parts only until the job changes.
  std::vector<const JobRecord*> Pending() const;
  std::vector<std::string> PastDeadline() const;
  // Of the jobs that have not ended.
  std::set<std::string> Owners() const;

  bool IsPending(const std::string& job_id);
  // For a job that is paused, has failed or was cancelled.
  absl::Status Replan(const std::string& job_id, v1::Plan plan, JobCheck check,
                      bool restarts_deadline = false);
  absl::StatusOr<v1::Job> Share(const std::string& job_id,
                                ShareRule readers_of);

  // These take the id of a job that has not ended.
  const JobRecord& Unfinished(const std::string& job_id);
  absl::Status Start(const std::string& job_id, const std::string& gpu_uuid);
  absl::Status Report(const std::string& job_id,
                      const std::vector<v1::Event>& events);
  absl::Status AddCheckpoint(const std::string& job_id,
                             v1::Checkpoint checkpoint);
  absl::Status Succeed(const std::string& job_id, const v1::Result& result,
                       const v1::File& result_file);
  // The job has no worker now. It is queued, paused, failed or cancelled.
  absl::Status EndAttempt(const std::string& job_id, AttemptOutcome outcome);

  ServerSnapshot Snapshot();

 private:
  struct Entry {
    JobRecord record;
    absl::Time entered_state;
    // Of the latest attempt.
    std::optional<v1::Ranks> ranks;
    std::optional<v1::Evaluation> evaluation;
    std::optional<absl::Time> last_step;
  };
  using Position = std::list<Entry>::iterator;

  Position Find(const std::string& job_id);
  // Stores `record` in `state`, and makes it the entry's.
  absl::Status Transition(Position entry, JobRecord record,
                          v1::Job::State state, std::string_view reason = "");
  // Stores a change that has no event.
  absl::Status Replace(JobRecord record);
  // Queues a failed or cancelled job again.
  absl::StatusOr<v1::Job> Revive(JobRecord record);
  void PruneEndedJobs();

  JobStore& store_;
  ServerMetrics& metrics_;
  const Clock& clock_;
  int retries_;
  // In order of creation.
  std::list<Entry> unfinished_;
  // Kept briefly, so that a scrape sees each job's last figures.
  std::list<Entry> ended_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_
