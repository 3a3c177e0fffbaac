#ifndef RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_
#define RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_

#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/launch/gpus.h"
#include "server/store/job_store.h"
#include "server/telemetry/fleet_snapshot.h"
#include "server/telemetry/server_metrics.h"

namespace rankfold {

// The job that has this id already, or nothing. AlreadyExists if it was made
// from another spec or other data.
absl::StatusOr<std::optional<v1::Job>> FindSameJob(
    JobStore& store, const std::string& job_id, const std::string& fingerprint);

// Every change of a job's state. A change is stored, with its event, before it
// shows here, so an error leaves the job as it was. Not thread-safe.
class JobTable {
 public:
  JobTable(JobStore& store, ServerMetrics& metrics)
      : store_(store), metrics_(metrics) {}

  absl::Status Recover();

  absl::StatusOr<v1::Job> Add(JobRecord record);
  absl::StatusOr<v1::Job> Cancel(const std::string& job_id);

  // These four concern the pending jobs that can run on `gpu`, or on the CPU if
  // it has no UUID.
  bool HasPending(const Gpu& gpu) {
    return OldestPending(gpu) != unfinished_.end();
  }
  // There must be one.
  absl::StatusOr<JobRecord> StartOldest(const Gpu& gpu);
  // Tells each why it waits, once for each reason.
  void ExplainWait(const Gpu& gpu, const std::string& reason);
  void FailPending(const Gpu& gpu, const absl::Status& error);

  // Tells the pending jobs that fit none of `devices` so.
  void ExplainMisfits(const std::vector<Gpu>& devices);

  // These take the id of a job that a worker has.
  const JobRecord& Unfinished(const std::string& job_id);
  absl::Status Report(const std::string& job_id,
                      const std::vector<v1::Event>& events);
  absl::Status Succeed(const std::string& job_id, const v1::Result& result,
                       const v1::File& result_file);
  absl::Status Fail(const std::string& job_id, const absl::Status& error);
  // Queues the job again, fails it, or completes its cancellation.
  absl::Status LoseWorker(const std::string& job_id, const absl::Status& fault,
                          int max_crashes);

  FleetSnapshot Snapshot();

 private:
  struct Entry {
    JobRecord record;
    absl::Time entered_state;
    // Of the latest attempt.
    std::optional<v1::Ranks> ranks;
    std::optional<v1::Evaluation> evaluation;
  };
  using Position = std::list<Entry>::iterator;

  Position Find(const std::string& job_id);
  Position OldestPending(const Gpu& gpu);
  void Explain(Position entry, const std::string& reason);
  // Stores `record` in `state`, and makes it the entry's.
  absl::Status Move(Position entry, JobRecord record, v1::Job::State state,
                    std::string_view reason = "");
  void ForgetOldEndings();

  JobStore& store_;
  ServerMetrics& metrics_;
  // In order of creation.
  std::list<Entry> unfinished_;
  // Kept briefly, so that a scrape sees each job's last figures.
  std::list<Entry> ended_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_JOB_TABLE_H_
