#ifndef RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_
#define RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/scheduler/clock.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/owner_limits.h"
#include "server/scheduler/pending_reasons.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/worker_pool.h"
#include "server/store/state_directory.h"

namespace rankfold {

// Gives pending jobs to workers, and watches over both. Thread-safe.
class Scheduler {
 public:
  struct Options {
    // The CPU comes first.
    std::vector<Capacity> devices;
    // How many workers a job may lose, and still go on.
    int retries;
    // The most jobs that have not ended.
    int max_queue;
    // A worker that shows no progress for this long is replaced.
    absl::Duration hang_timeout;
    // Whether jobs fail, in place of waiting, when workers cannot start.
    bool fail_fast;
    // Called when the server stops or resumes being able to run jobs.
    std::function<void(bool ready)> on_readiness;
    // Whether a worker is launched for each job, in place of waiting for one.
    bool cluster = false;
    OwnerLimits owners;
  };

  // The references must outlive this.
  Scheduler(Options options, const StateDirectory& state, Launcher& launcher,
            ServerMetrics& metrics, Clock& clock);
  ~Scheduler() { Drain(absl::ZeroDuration()); }

  // Queues again what a previous server left unfinished. Call this first.
  absl::Status Recover();
  // Calls Tick many times a second, on a thread of its own.
  void Start() { supervisor_ = std::thread(&Scheduler::Supervise, this); }
  // Starts, checks and reaps workers, enforces deadlines, and dispatches jobs.
  void Tick();
  // Gives running jobs `timeout` to save a checkpoint, and ends every worker.
  // The jobs go on under the next server.
  void Drain(absl::Duration timeout);

  // Whether Submit would take a new job now.
  absl::Status CheckOpen();
  // Returns the existing job if the id, owner and fingerprint are known.
  absl::StatusOr<v1::Job> Submit(JobRecord record);
  absl::StatusOr<v1::Job> ApplyAction(JobAction action,
                                      const std::string& job_id,
                                      JobCheck check);
  absl::Status Replan(const std::string& job_id, v1::Plan plan, JobCheck check,
                      bool restarts_deadline);
  absl::StatusOr<v1::Job> Share(const std::string& job_id,
                                ShareRule readers_of);
  const PendingReasons& pending_reasons() const { return pending_reasons_; }
  ServerSnapshot Snapshot();

  // The rest are for workers, and are in attempts.cc. They refuse a token whose
  // attempt is over.

  struct Assignment {
    JobRecord record;
    // See internal::Assignment.
    std::optional<int> replica;
    std::optional<int64_t> memory_bytes;
  };
  // Blocks until there is a job, or `abandoned` returns true.
  absl::StatusOr<Assignment> Claim(const std::string& token,
                                   const internal::ClaimRequest& request,
                                   absl::FunctionRef<bool()> abandoned);
  // Returns the group's id, once a call has given one.
  absl::StatusOr<std::string> ExchangeGroupId(const std::string& token,
                                              const std::string& group_id);
  absl::StatusOr<JobRecord> JobOf(const std::string& token);
  // Returns whether the worker is to stop, for which it waits a moment.
  absl::StatusOr<bool> Heartbeat(const std::string& token,
                                 const internal::PulseRequest& heartbeat);
  absl::Status Report(const std::string& token,
                      const std::vector<v1::Event>& events);
  // Keeps a file until the next checkpoint, or the end of the attempt.
  absl::Status RetainOutput(const std::string& token, HeldFile output);
  // These two take only files that were passed to RetainOutput.
  absl::Status CommitCheckpoint(const std::string& token,
                                const v1::Checkpoint& checkpoint);
  absl::Status Succeed(const std::string& token, const v1::Result& result,
                       const v1::File& result_file);
  absl::Status Finish(const std::string& token, AttemptOutcome outcome);
  // Ends an attempt that ran out of disk. The job waits for free space.
  absl::Status AwaitDisk(const std::string& token);

 private:
  void Supervise();

  // All of these need the lock.
  absl::Status OpenLocked();
  void TickLocked();
  void SuperviseSlot(Slot& slot, absl::Duration elapsed);
  // For a slot of any replica but the first.
  void SuperviseFollower(Slot& slot);
  void ReapWorker(Slot& slot, const WorkerExit& exit_status);
  bool RecordExit(Slot& slot, const WorkerExit& exit_status);
  void FailLateJobs();
  void CheckDisk();
  void CheckAccess();
  void CheckOwnerLimits(Slot& slot);
  std::map<std::string, OwnerActivity> Activity();
  void Dispatch();
  std::vector<DeviceState> DeviceStates();
  bool Assign(const std::string& job_id, const std::vector<size_t>& devices);
  bool IsFree(const Slot& slot) const {
    return options_.cluster ? slot.worker == nullptr : slot.Idle();
  }
  // Makes the job RUNNING, if the store lets it.
  bool MarkRunning(const std::string& job_id, const Device& device);
  absl::Status RegisterWorker(Slot& slot,
                              const internal::ClaimRequest& request);

  // The first replica's slot, of the attempt that has this token.
  absl::StatusOr<Slot*> BusySlotOf(const std::string& token);
  void CheckMemory(Slot& slot, int64_t used);
  // Asks for a checkpoint first, if the worker has anything to save.
  void Interrupt(Slot& slot, std::string_view why);
  // The same, but the job then ends, and waits for that only briefly.
  void EndAfterCheckpoint(Slot& slot, AttemptOutcome outcome);
  void StopWorker(Slot& slot, AttemptOutcome outcome);
  // Whether `status` is OK. After an error, the store is left alone a while.
  bool CheckStored(const std::string& job_id, const absl::Status& status);
  void Wake();

  const Options options_;
  const StateDirectory& state_;
  ServerMetrics& metrics_;
  Clock& clock_;
  PendingReasons pending_reasons_;

  // Guards all below it but the thread.
  absl::Mutex mutex_;
  absl::CondVar changed_;
  JobTable jobs_;
  WorkerPool pool_;
  int64_t attempts_ = 0;
  // By owner: the number of the latest attempt.
  std::map<std::string, int64_t> last_starts_;
  std::set<std::string> revoked_owners_;
  absl::Time last_tick_ = clock_.Now();
  absl::Time last_measured_ = clock_.Now();
  std::optional<bool> was_ready_;
  // Whether Dispatch would now decide otherwise than it last did.
  bool needs_dispatch_ = true;
  bool disk_full_ = false;
  // Both keep a write that fails from being tried without pause.
  absl::Time store_again_ = absl::InfinitePast();
  absl::Time try_disk_again_ = absl::InfinitePast();
  bool draining_ = false;
  absl::Time drain_deadline_ = absl::InfiniteFuture();
  std::thread supervisor_;
};

absl::Status ShuttingDown();

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_
