#ifndef RANKFOLD_SERVER_SCHEDULER_WORKER_POOL_H_
#define RANKFOLD_SERVER_SCHEDULER_WORKER_POOL_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "server/launch/launcher.h"
#include "server/scheduler/clock.h"
#include "server/scheduler/job_table.h"
#include "server/store/file_store.h"

namespace rankfold {

struct Capacity {
  // Empty for the CPU, and on a cluster.
  std::string gpu_uuid;
  // What jobs may reserve between them.
  int64_t bytes = 0;
  int slots = 0;
  bool gpu = false;
  // If set, it measures the memory that no process holds.
  std::function<std::optional<int64_t>()> free_bytes;
};

struct Device {
  int64_t AvailableBytes() const { return capacity.bytes - foreign_bytes; }

  Capacity capacity;
  // The part of that which other programs hold.
  int64_t foreign_bytes = 0;
  // In a row.
  int failed_starts = 0;
  // Set once that has happened several times.
  std::string problem;
};

// One job on one worker. On this machine's GPUs, each replica has a slot and
// one of these, and the first one's speaks for them all.
struct Attempt {
  std::string job_id;
  int priority = 0;
  std::string owner;
  int shared_priority = 0;
  // Rises with the time of starting.
  int64_t number = 0;
  // Its place among the slots that have this number.
  int replica = 0;
  // False while the job is pending in a cluster's queue, for this reason.
  bool started = true;
  std::string waiting;
  // The replicas that have called with this worker's token.
  std::set<int> joined;
  // See internal::GroupId.
  std::string group_id;
  // The memory that is reserved for it, which may grow unless it has a limit.
  int64_t reserved_bytes = 0;
  std::optional<int64_t> limit;
  // What the worker held before it had the job.
  int64_t idle_bytes = 0;
  // Whether another job has been on the device with it.
  bool shared = false;
  // Whether the worker has fetched the job, and has taken a step.
  bool claimed = false;
  bool stepped = false;
  bool out_of_disk = false;
  absl::Duration run_time;
  std::string phase = "start";
  // Why it is to stop at a checkpoint, or "".
  std::string stop;
  // If the job is to end: how, and when its worker is killed at the latest.
  std::optional<AttemptOutcome> final_outcome;
  absl::Time kill_time = absl::InfiniteFuture();
  // Set once the worker has been killed.
  std::optional<AttemptOutcome> outcome;
  // What the worker has stored, and the job's record does not name yet.
  std::vector<HeldFile> outputs;
};

struct Slot {
  bool Idle() const { return connected && !killed && !attempt; }

  Device* device;
  std::unique_ptr<Worker> worker;
  std::string token;
  // Whether the worker got as far as asking for a job.
  bool connected = false;
  bool killed = false;
  // Since the worker was started or killed, or last showed progress. It adds up
  // ticks, so that neither a clock's jump nor a frozen server counts.
  absl::Duration since_progress;
  std::optional<Attempt> attempt;
  absl::Time next_launch = absl::InfinitePast();
};

// On this machine, it keeps a started worker in every slot. A worker serves one
// attempt. Not thread-safe.
class WorkerPool {
 public:
  // The CPU comes first. The references must outlive this.
  WorkerPool(const std::vector<Capacity>& devices, Launcher& launcher,
             ServerMetrics& metrics, const Clock& clock);

  // Starts a worker in an empty slot, unless failures there were recent.
  void StartWorker(Slot& slot);
  // Has a cluster start one, for the slot's attempt.
  absl::Status SubmitWorker(Slot& slot, LaunchRequest request);
  // For a slot whose worker has ended like this, and whose job has moved on.
  void Release(Slot& slot, const std::string& exit_status);
  // Does not wait.
  static void Kill(Slot& slot);
  static void NoteConnected(Slot& slot);

  // These return null if there is none. The last two give the first replica's.
  Slot* ByToken(const std::string& token);
  Slot* ByJob(const std::string& job_id);
  Slot* LeaderOf(const Attempt& attempt);

  int64_t ReservedBytes(const Device& device) const;
  // Updates each device's `foreign_bytes`, and returns whether any changed.
  bool MeasureForeignMemory();
  // Whether workers start on the CPU, and on a GPU if there is any.
  bool Ready() const;

  std::deque<Device>& devices() { return devices_; }
  std::vector<Slot>& slots() { return slots_; }

 private:
  void NoteFailedStart(Slot& slot, std::string_view cause);

  Launcher& launcher_;
  ServerMetrics& metrics_;
  const Clock& clock_;
  std::deque<Device> devices_;
  std::vector<Slot> slots_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_WORKER_POOL_H_
