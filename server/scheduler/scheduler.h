#ifndef RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_
#define RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/launch/launcher.h"
#include "server/scheduler/job_table.h"

namespace rankfold {

// Keeps a started worker waiting in every slot, and gives each the oldest
// pending job that fits its device. A worker serves one attempt and is then
// replaced. Thread-safe.
class Scheduler {
 public:
  struct Options {
    int cpu_slots;
    std::vector<Gpu> gpus;
    int slots_per_gpu;
    // A job fails when this many of its workers have crashed.
    int max_crashes;
    // Whether jobs fail, in place of waiting, when workers cannot start.
    bool impatient;
    // Called when workers stop or resume being able to start.
    std::function<void(bool ready)> on_readiness;
  };

  // The references must outlive this.
  Scheduler(Options options, JobStore& store, Launcher& launcher,
            ServerMetrics& metrics);
  ~Scheduler() { Stop(); }

  // Queues again what a previous server left unfinished. Call this first.
  absl::Status Recover();

  void Start() { supervisor_ = std::thread(&Scheduler::Supervise, this); }

  // Ends the workers. Their jobs start again under the next server.
  void Stop();

  // Returns the existing job if the id and fingerprint are already known.
  absl::StatusOr<v1::Job> Submit(JobRecord record);
  absl::StatusOr<v1::Job> Cancel(const std::string& job_id);

  FleetSnapshot Snapshot();

  // The rest are for workers. They refuse a token whose attempt is over.

  // Blocks until there is a job, or `abandoned` returns true.
  absl::StatusOr<JobRecord> Claim(const std::string& token,
                                  absl::FunctionRef<bool()> abandoned);
  absl::StatusOr<JobRecord> JobOf(const std::string& token);
  absl::Status Report(const std::string& token,
                      const std::vector<v1::Event>& events);
  absl::Status Succeed(const std::string& token, const v1::Result& result,
                       const v1::File& result_file);
  absl::Status Fail(const std::string& token, const absl::Status& error);
  // The worker cannot go on, though another might.
  absl::Status Abandon(const std::string& token, const absl::Status& fault);

 private:
  struct Device {
    // With no UUID for the CPU.
    Gpu gpu;
    // In a row.
    int failed_starts = 0;
  };

  struct Slot {
    Device* device;
    std::unique_ptr<Worker> worker;
    std::string token;
    // Whether the worker got as far as asking for a job.
    bool dialled = false;
    // Empty before the worker has a job, and after the job has ended.
    std::string job_id;
    absl::Time next_launch = absl::InfinitePast();
  };

  void Supervise();
  void Tend(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Bury(Slot& slot, const std::string& ending)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteFailedStart(Slot& slot, std::string_view cause)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Ready() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Slot*> SlotOf(const std::string& token)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The slot must have a job that is still running.
  absl::StatusOr<Slot*> BusySlotOf(const std::string& token)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void Release(Slot& slot);

  const Options options_;
  Launcher& launcher_;
  ServerMetrics& metrics_;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  JobTable jobs_ ABSL_GUARDED_BY(mutex_);
  std::deque<Device> devices_ ABSL_GUARDED_BY(mutex_);
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread supervisor_;
};

absl::Status ShuttingDown();

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_SCHEDULER_H_
