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
      jobs_(store, metrics),
      slots_(options_.cpu_slots) {}

absl::Status Scheduler::Recover() {
  const absl::MutexLock lock(mutex_);
  return jobs_.Recover();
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
  for (Slot& slot : slots_) slot = Slot();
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
  slot = Slot{.token = RandomHex(16)};
  auto worker = launcher_.Launch(slot.token);
  if (worker.ok()) {
    slot.worker = *std::move(worker);
  } else {
    NoteFailedStart(slot, worker.status().message());
  }
}

absl::Status Scheduler::Bury(Slot& slot, const std::string& ending) {
  if (!slot.job_id.empty()) {
    RETURN_IF_ERROR(
        jobs_.LoseWorker(slot.job_id, ending, options_.max_crashes));
    changed_.SignalAll();
  }
  const bool dialled = slot.dialled;
  slot = Slot();
  if (!dialled) NoteFailedStart(slot, absl::StrCat("it ", ending));
  return absl::OkStatus();
}

void Scheduler::NoteFailedStart(Slot& slot, std::string_view cause) {
  const std::string message = absl::StrCat("a worker cannot start: ", cause);
  LOG(ERROR) << message;
  metrics_.CountWorkerRestart(RestartReason::kFailedStart);
  slot.next_launch = absl::Now() + absl::Milliseconds(100) *
                                       (1 << std::min(failed_starts_, 7));
  if (++failed_starts_ < kFailedStartsWhenUnready) return;
  options_.on_readiness(false);
  if (options_.impatient) {
    jobs_.FailPending(
        Error(absl::StatusCode::kAborted, "WORKER_CRASHED", message));
  } else {
    jobs_.ExplainWait(message);
  }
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
  snapshot.slots = options_.cpu_slots;
  snapshot.busy_slots = static_cast<int>(std::ranges::count_if(
      slots_, [](const Slot& slot) { return !slot.job_id.empty(); }));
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
  if (std::exchange(failed_starts_, 0) > 0) options_.on_readiness(true);
  while (!jobs_.HasPending()) {
    changed_.WaitWithTimeout(&mutex_, absl::Seconds(1));
    RETURN_IF_ERROR(SlotOf(token).status());
    if (abandoned()) return StaleWorker();
  }
  ASSIGN_OR_RETURN(JobRecord record, jobs_.StartOldest());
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
                               std::vector<v1::Event> events) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, BusySlotOf(token));
  return jobs_.Report(slot->job_id, std::move(events));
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

}  // namespace rankfold
