#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/sha256.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(50);

// After this many in a row, the server says that it is not ready.
constexpr int kFailedStartsWhenUnready = 3;

absl::Status StaleWorker() {
  return Error(absl::StatusCode::kPermissionDenied, "STALE_WORKER",
               "this worker's attempt is over");
}

}  // namespace

absl::Status ShuttingDown() {
  return Error(absl::StatusCode::kUnavailable, "SHUTTING_DOWN",
               "the server is shutting down; try again when it is back");
}

Scheduler::Scheduler(Options options, JobStore& store, Launcher& launcher,
                     ServerMetrics& metrics)
    : options_(std::move(options)),
      launcher_(launcher),
      metrics_(metrics),
      jobs_(store, metrics) {
  const auto add = [&](const Gpu& gpu, int slots) {
    Device& device = devices_.emplace_back(Device{gpu});
    for (int i = 0; i < slots; ++i) slots_.push_back({&device});
  };
  add({}, options_.cpu_slots);
  for (const Gpu& gpu : options_.gpus) add(gpu, options_.slots_per_gpu);
}

absl::Status Scheduler::Recover() {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(jobs_.Recover());
  std::vector<Gpu> all = options_.gpus;
  all.emplace_back();
  jobs_.ExplainMisfits(all);
  return absl::OkStatus();
}

void Scheduler::Stop() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    changed_.SignalAll();
  }
  if (supervisor_.joinable()) supervisor_.join();
}

void Scheduler::Supervise() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    for (Slot& slot : slots_) Tend(slot);
    changed_.WaitWithTimeout(&mutex_, kPoll);
  }
  for (Slot& slot : slots_) slot = {slot.device};
}

void Scheduler::Tend(Slot& slot) {
  if (absl::Now() < slot.next_launch) return;
  if (slot.worker != nullptr) {
    const std::optional<std::string> ending = slot.worker->Ending();
    if (!ending) return;
    if (const absl::Status status = Bury(slot, *ending); !status.ok()) {
      // The slot keeps the job until its new state has been stored.
      LOG(ERROR) << "job " << slot.job_id << ": " << status.message();
      slot.next_launch = absl::Now() + absl::Seconds(5);
    }
    return;
  }
  slot = {.device = slot.device, .token = RandomHex(16)};
  auto worker = launcher_.Launch(slot.token, slot.device->gpu.uuid);
  if (worker.ok()) {
    slot.worker = *std::move(worker);
  } else {
    NoteFailedStart(slot, worker.status().message());
  }
}

absl::Status Scheduler::Bury(Slot& slot, const std::string& ending) {
  if (!slot.job_id.empty()) {
    RETURN_IF_ERROR(
        jobs_.LoseWorker(slot.job_id,
                         Error(absl::StatusCode::kAborted, "WORKER_CRASHED",
                               "the worker " + ending),
                         options_.max_crashes));
    changed_.SignalAll();
  }
  const bool dialled = slot.dialled;
  slot = {slot.device};
  if (!dialled) NoteFailedStart(slot, absl::StrCat("it ", ending));
  return absl::OkStatus();
}

void Scheduler::NoteFailedStart(Slot& slot, std::string_view cause) {
  Device& device = *slot.device;
  const std::string message = absl::StrCat(
      "a worker cannot start", device.gpu.uuid.empty() ? "" : " on ",
      device.gpu.uuid, ": ", cause);
  LOG(ERROR) << message;
  metrics_.CountWorkerRestart(RestartReason::kFailedStart);
  slot.next_launch = absl::Now() + absl::Milliseconds(100) *
                                       (1 << std::min(device.failed_starts, 7));
  if (++device.failed_starts < kFailedStartsWhenUnready) return;
  options_.on_readiness(Ready());
  const bool another_gpu_works =
      !device.gpu.uuid.empty() &&
      std::ranges::any_of(devices_, [](const Device& other) {
        return !other.gpu.uuid.empty() && other.failed_starts == 0;
      });
  if (another_gpu_works) return;
  if (options_.impatient) {
    jobs_.FailPending(device.gpu, Error(absl::StatusCode::kAborted,
                                        "WORKER_CRASHED", message));
  } else {
    jobs_.ExplainWait(device.gpu, message);
  }
}

// Jobs go to a GPU by default, so a server that has any needs one that works.
bool Scheduler::Ready() const {
  const auto works = [](const Device& device) {
    return device.failed_starts < kFailedStartsWhenUnready;
  };
  return works(devices_[0]) &&
         (devices_.size() == 1 ||
          std::any_of(devices_.begin() + 1, devices_.end(), works));
}

absl::StatusOr<v1::Job> Scheduler::Submit(JobRecord record) {
  const absl::MutexLock lock(mutex_);
  if (stopping_) return ShuttingDown();
  changed_.SignalAll();
  return jobs_.Add(std::move(record));
}

absl::StatusOr<v1::Job> Scheduler::Cancel(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  if (stopping_) return ShuttingDown();
  ASSIGN_OR_RETURN(v1::Job job, jobs_.Cancel(job_id));
  for (Slot& slot : slots_) {
    if (slot.job_id == job_id) slot.worker->Stop();
  }
  return job;
}

FleetSnapshot Scheduler::Snapshot() {
  const absl::MutexLock lock(mutex_);
  FleetSnapshot snapshot = jobs_.Snapshot();
  for (const Slot& slot : slots_) {
    const Gpu& gpu = slot.device->gpu;
    DeviceSnapshot& device =
        snapshot.devices[gpu.uuid.empty() ? "cpu" : gpu.uuid];
    ++device.slots;
    device.busy_slots += slot.job_id.empty() ? 0 : 1;
  }
  return snapshot;
}

absl::StatusOr<Scheduler::Slot*> Scheduler::SlotOf(const std::string& token) {
  if (stopping_) return ShuttingDown();
  const auto slot = std::ranges::find(slots_, token, &Slot::token);
  if (token.empty() || slot == slots_.end() || slot->worker == nullptr) {
    return StaleWorker();
  }
  return &*slot;
}

absl::StatusOr<Scheduler::Slot*> Scheduler::BusySlotOf(
    const std::string& token) {
  ASSIGN_OR_RETURN(Slot * slot, SlotOf(token));
  if (slot->job_id.empty() ||
      jobs_.Unfinished(slot->job_id).job().state() != v1::Job::STATE_RUNNING) {
    return StaleWorker();
  }
  return slot;
}

absl::StatusOr<JobRecord> Scheduler::Claim(
    const std::string& token, absl::FunctionRef<bool()> abandoned) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, SlotOf(token));
  if (std::exchange(slot->dialled, true)) return StaleWorker();
  if (std::exchange(slot->device->failed_starts, 0) > 0) {
    options_.on_readiness(Ready());
  }
  const Gpu& gpu = slot->device->gpu;
  while (!jobs_.HasPending(gpu)) {
    changed_.WaitWithTimeout(&mutex_, absl::Seconds(1));
    RETURN_IF_ERROR(SlotOf(token).status());
    if (abandoned()) return StaleWorker();
  }
  ASSIGN_OR_RETURN(JobRecord record, jobs_.StartOldest(gpu));
  slot->job_id = record.job().job_id();
  LOG(INFO) << "job " << slot->job_id << " runs on " << slot->worker->Name();
  return record;
}

absl::StatusOr<JobRecord> Scheduler::JobOf(const std::string& token) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, BusySlotOf(token));
  return jobs_.Unfinished(slot->job_id);
}

absl::Status Scheduler::Report(const std::string& token,
                               const std::vector<v1::Event>& events) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, BusySlotOf(token));
  return jobs_.Report(slot->job_id, events);
}

void Scheduler::Release(Slot& slot) {
  slot.job_id.clear();
  // Quicker than letting LibTorch shut down.
  slot.worker->Stop();
}

absl::Status Scheduler::Succeed(const std::string& token,
                                const v1::Result& result,
                                const v1::File& result_file) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  RETURN_IF_ERROR(jobs_.Succeed(slot->job_id, result, result_file));
  Release(*slot);
  return absl::OkStatus();
}

absl::Status Scheduler::Fail(const std::string& token,
                             const absl::Status& error) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  RETURN_IF_ERROR(jobs_.Fail(slot->job_id, error));
  Release(*slot);
  return absl::OkStatus();
}

absl::Status Scheduler::Abandon(const std::string& token,
                                const absl::Status& fault) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  RETURN_IF_ERROR(jobs_.LoseWorker(slot->job_id, fault, options_.max_crashes));
  changed_.SignalAll();
  Release(*slot);
  return absl::OkStatus();
}

}  // namespace rankfold
