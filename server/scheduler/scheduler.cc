#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "server/scheduler/job_needs.h"

namespace rankfold {
namespace {

using v1::Job;
using v1::Waiting;

constexpr absl::Duration kTick = absl::Milliseconds(50);
// While a killed worker holds up the next job.
constexpr absl::Duration kShortTick = absl::Milliseconds(5);

Waiting WaitFor(Waiting::Cause cause, std::string_view message) {
  Waiting waiting;
  waiting.set_cause(cause);
  waiting.set_message(message);
  return waiting;
}

}  // namespace

absl::Status ShuttingDown() {
  return Error(absl::StatusCode::kUnavailable, "SHUTTING_DOWN",
               "the server is shutting down; try again when it is back");
}

Scheduler::Scheduler(Options options, const StateDirectory& state,
                     Launcher& launcher, ServerMetrics& metrics, Clock& clock)
    : options_(std::move(options)),
      state_(state),
      metrics_(metrics),
      clock_(clock),
      jobs_(*state.jobs, metrics, clock, options_.retries),
      pool_(options_.devices, launcher, metrics, clock) {}

absl::Status Scheduler::Recover() {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(jobs_.Recover());
  CheckDisk();
  CheckAccess();
  pool_.MeasureForeignMemory();
  Dispatch();
  return absl::OkStatus();
}

void Scheduler::Drain(absl::Duration timeout) {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
    drain_deadline_ = clock_.Now() + timeout;
    Wake();
  }
  if (supervisor_.joinable()) supervisor_.join();
}

void Scheduler::Wake() {
  needs_dispatch_ = true;
  changed_.SignalAll();
}

bool Scheduler::CheckStored(const std::string& job_id,
                            const absl::Status& status) {
  if (status.ok()) return true;
  Log(Level::kError, status.message(), {{"job_id", job_id}});
  store_again_ = clock_.Now() + absl::Seconds(1);
  needs_dispatch_ = true;
  return false;
}

absl::Status Scheduler::CheckOpen() {
  const absl::MutexLock lock(mutex_);
  return OpenLocked();
}

absl::Status Scheduler::OpenLocked() {
  if (draining_) return ShuttingDown();
  if (state_.disk->Full()) return state_.disk->CheckRoom(0);
  if (jobs_.unfinished() < options_.max_queue) return absl::OkStatus();
  return Error(
      absl::StatusCode::kResourceExhausted, kQueueFull,
      absl::StrCat(
          "the server has ", options_.max_queue,
          " unfinished jobs, which is its --max-queue; wait, or cancel some"));
}

absl::StatusOr<Job> Scheduler::Submit(JobRecord record) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(std::optional<Job> same, FindSameJob(*state_.jobs, record));
  if (same) return *std::move(same);
  RETURN_IF_ERROR(OpenLocked());
  ASSIGN_OR_RETURN(Job job, jobs_.Add(std::move(record)));
  Dispatch();
  return job;
}

absl::StatusOr<Job> Scheduler::ApplyAction(JobAction action,
                                           const std::string& job_id,
                                           JobCheck check) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(
      Job job,
      jobs_.ApplyAction(action, job_id, [&](const Job& old) -> absl::Status {
        RETURN_IF_ERROR(check(old));
        const bool revives =
            action == JobAction::kResume && EndedShort(old.state());
        return revives ? OpenLocked() : absl::OkStatus();
      }));
  if (Slot* slot = pool_.ByJob(job_id)) {
    if (action == JobAction::kCancel) {
      EndAfterCheckpoint(
          *slot, {AttemptOutcome::kInterrupted, absl::CancelledError()});
    }
    if (action == JobAction::kPause) Interrupt(*slot, "it was paused");
  }
  Dispatch();
  return job;
}

absl::Status Scheduler::Replan(const std::string& job_id, v1::Plan plan,
                               JobCheck check, bool restarts_deadline) {
  const absl::MutexLock lock(mutex_);
  return jobs_.Replan(job_id, std::move(plan), check, restarts_deadline);
}

absl::StatusOr<Job> Scheduler::Share(const std::string& job_id,
                                     ShareRule readers_of) {
  const absl::MutexLock lock(mutex_);
  return jobs_.Share(job_id, readers_of);
}

ServerSnapshot Scheduler::Snapshot() {
  const absl::MutexLock lock(mutex_);
  ServerSnapshot snapshot = jobs_.Snapshot();
  snapshot.disk_full = disk_full_;
  snapshot.max_running = options_.owners.max_running;
  snapshot.max_priority = options_.owners.max_priority;
  snapshot.max_run_time = options_.owners.max_run_time;
  snapshot.free_disk_bytes = state_.disk->Free();
  for (const Slot& slot : pool_.slots()) {
    const Capacity& capacity = slot.device->capacity;
    const char* kind = capacity.gpu ? "gpu" : "cpu";
    DeviceSnapshot& device =
        snapshot.devices[capacity.gpu_uuid.empty() ? kind : capacity.gpu_uuid];
    device.slots = capacity.slots;
    device.memory_bytes = capacity.bytes;
    if (!slot.attempt) continue;
    ++device.busy_slots;
    if (slot.attempt->replica == 0 && !slot.attempt->owner.empty()) {
      snapshot.owners[slot.attempt->owner].run_time += slot.attempt->run_time;
    }
    device.reserved_bytes += slot.attempt->reserved_bytes;
  }
  return snapshot;
}

void Scheduler::Tick() {
  const absl::MutexLock lock(mutex_);
  TickLocked();
}

void Scheduler::TickLocked() {
  const absl::Time now = clock_.Now();
  const absl::Duration elapsed = std::clamp(
      now - std::exchange(last_tick_, now), absl::ZeroDuration(), 4 * kTick);
  CheckDisk();
  FailLateJobs();
  for (Slot& slot : pool_.slots()) SuperviseSlot(slot, elapsed);
  if (absl::AbsDuration(now - last_measured_) >= absl::Seconds(1)) {
    last_measured_ = now;
    needs_dispatch_ |= pool_.MeasureForeignMemory();
    CheckAccess();
  }
  if (needs_dispatch_) Dispatch();
  if (const bool ready = !draining_ && pool_.Ready(); was_ready_ != ready) {
    options_.on_readiness(ready);
    was_ready_ = ready;
  }
}

// Workers die with this thread, so it starts them all and outlives them.
void Scheduler::Supervise() {
  const absl::MutexLock lock(mutex_);
  std::vector<Slot>& slots = pool_.slots();
  do {
    TickLocked();
    clock_.Wait(changed_, mutex_,
                std::ranges::any_of(slots, &Slot::killed) ? kShortTick : kTick);
    // The next Recover handles whatever cannot be stored by then.
  } while (!draining_ || (clock_.Now() < drain_deadline_ + absl::Seconds(1) &&
                          std::ranges::any_of(slots, [](const Slot& slot) {
                            return slot.attempt.has_value();
                          })));
  for (Slot& slot : slots) slot = {slot.device};
  Dispatch();
  changed_.SignalAll();
}

void Scheduler::CheckDisk() {
  const bool full = state_.disk->Full();
  if (std::exchange(disk_full_, full) == full) return;
  Log(full ? Level::kWarning : Level::kInfo,
      full ? "the disk is full, so work is paused" : "the disk has room again",
      {{"free_bytes", state_.disk->Free()}});
  needs_dispatch_ = true;
}

void Scheduler::CheckAccess() {
  std::set<std::string> revoked = jobs_.Owners();
  std::erase_if(revoked, options_.owners.has_access);
  needs_dispatch_ |= std::exchange(revoked_owners_, revoked) != revoked;
}

std::map<std::string, OwnerActivity> Scheduler::Activity() {
  std::map<std::string, OwnerActivity> owners;
  for (const auto& [owner, number] : last_starts_) {
    owners[owner].last_start = number;
  }
  for (const Slot& slot : pool_.slots()) {
    if (slot.attempt && slot.attempt->replica == 0) {
      ++owners[slot.attempt->owner].running;
    }
  }
  return owners;
}

void Scheduler::FailLateJobs() {
  for (const std::string& job_id : jobs_.PastDeadline()) {
    const double seconds = jobs_.Unfinished(job_id)
                               .job()
                               .plan()
                               .spec()
                               .scheduling()
                               .deadline_seconds();
    const AttemptOutcome outcome{
        AttemptOutcome::kFailed,
        Error(absl::StatusCode::kDeadlineExceeded, "DEADLINE_EXCEEDED",
              absl::StrCat("the job had not ended ",
                           absl::FormatDuration(absl::Seconds(seconds)),
                           " after its creation; resume it with a longer "
                           "scheduling.deadline_seconds"))};
    if (Slot* slot = pool_.ByJob(job_id)) {
      EndAfterCheckpoint(*slot, outcome);
    } else if (clock_.Now() >= store_again_ &&
               CheckStored(job_id, jobs_.EndAttempt(job_id, outcome))) {
      needs_dispatch_ = true;
    }
  }
}

std::vector<DeviceState> Scheduler::DeviceStates() {
  std::vector<DeviceState> states;
  for (const Device& device : pool_.devices()) {
    DeviceState& state =
        states.emplace_back(DeviceState{.gpu = device.capacity.gpu,
                                        .bytes = device.AvailableBytes(),
                                        .slots = device.capacity.slots,
                                        .problem = device.problem,
                                        .foreign_bytes = device.foreign_bytes});
    std::map<int64_t, Allocation> by_start;
    for (const Slot& slot : pool_.slots()) {
      if (slot.device != &device) continue;
      state.idle_workers += IsFree(slot) ? 1 : 0;
      if (const std::optional<Attempt>& attempt = slot.attempt) {
        const Slot* leader = pool_.LeaderOf(*attempt);
        by_start[attempt->number] = {attempt->job_id,
                                     attempt->priority,
                                     attempt->reserved_bytes,
                                     leader == nullptr || leader->killed ||
                                         !leader->attempt->stop.empty(),
                                     attempt->owner,
                                     attempt->shared_priority};
      }
    }
    for (auto& [number, allocation] : by_start) {
      state.allocations.push_back(std::move(allocation));
    }
  }
  return states;
}

bool Scheduler::MarkRunning(const std::string& job_id, const Device& device) {
  const bool begun =
      clock_.Now() >= store_again_ &&
      CheckStored(job_id, jobs_.Start(job_id, device.capacity.gpu_uuid));
  needs_dispatch_ |= !begun;
  return begun;
}

bool Scheduler::Assign(const std::string& job_id,
                       const std::vector<size_t>& devices) {
  const bool cluster = options_.cluster;
  if (!cluster && !MarkRunning(job_id, pool_.devices()[devices[0]])) {
    return false;
  }
  const JobRecord& record = jobs_.Unfinished(job_id);
  const Job& job = record.job();
  const v1::JobSpec& spec = job.plan().spec();
  const int processes = ProcessesOf(spec, cluster);
  last_starts_[job.owner()] = ++attempts_;
  for (int replica = 0; replica < std::ssize(devices); ++replica) {
    const Device& device = pool_.devices()[devices[replica]];
    Slot& slot = *std::ranges::find_if(pool_.slots(), [&](const Slot& one) {
      return one.device == &device && IsFree(one);
    });
    if (cluster &&
        !CheckStored(job_id, pool_.SubmitWorker(slot, LaunchRequestFor(job)))) {
      return false;
    }
    slot.since_progress = absl::ZeroDuration();
    slot.attempt = {
        .job_id = job_id,
        .priority = PriorityOf(job),
        .owner = job.owner(),
        .shared_priority = SharedPriority(record, options_.owners),
        .number = attempts_,
        .replica = replica,
        .started = !cluster,
        .reserved_bytes = std::min(ResourcesFor(record, cluster).wanted_bytes,
                                   device.AvailableBytes()),
        .idle_bytes = slot.worker->MemoryBytes()};
    if (spec.resources().has_max_memory()) {
      slot.attempt->limit = std::min(processes * spec.resources().max_memory(),
                                     device.capacity.bytes);
    }
    for (Slot& other : pool_.slots()) {
      if (!cluster && &other != &slot && other.device == &device &&
          other.attempt) {
        other.attempt->shared = slot.attempt->shared = true;
      }
    }
    Log(Level::kInfo, "a worker has the job",
        {{"job_id", job_id},
         {"attempt", job.attempt() + (cluster ? 1 : 0)},
         {"worker", slot.worker->Name()}});
  }
  needs_dispatch_ |= cluster;
  changed_.SignalAll();
  return true;
}

void Scheduler::Dispatch() {
  needs_dispatch_ = false;
  const OwnerLimits& limits = options_.owners;
  std::map<std::string, OwnerActivity> owners = Activity();
  std::vector<const JobRecord*> pending = jobs_.Pending();
  OrderFairly(pending, owners, limits);
  const int64_t free = state_.disk->Free();
  const auto lacks_disk = [&](const JobRecord& record) {
    return disk_full_ ||
           (record.disk_bytes() > 0 &&
            (free < record.disk_bytes() || clock_.Now() < try_disk_again_));
  };
  std::map<std::string, Waiting> waits;
  std::vector<const JobRecord*> placed;
  std::vector<ResourceRequest> queue;
  for (const JobRecord* record : pending) {
    const std::string& job_id = record->job().job_id();
    const std::string& owner = record->job().owner();
    if (draining_) {
      waits[job_id] =
          WaitFor(Waiting::CAUSE_SHUTDOWN, "the server is shutting down");
    } else if (const Slot* slot = pool_.ByJob(job_id)) {
      waits[job_id] =
          WaitFor(Waiting::CAUSE_CLUSTER,
                  slot->killed ? "its previous worker is being removed"
                               : slot->worker->Waiting());
    } else if (lacks_disk(*record)) {
      waits[job_id] = WaitFor(
          Waiting::CAUSE_DISK,
          disk_full_
              ? "the server's disk is full; delete jobs or free space there"
              : absl::StrCat("it needs ", FormatBytes(record->disk_bytes()),
                             " free on the server's disk; delete jobs or free "
                             "space there"));
      // Nothing tells of space that others free.
      needs_dispatch_ |= !disk_full_;
    } else if (revoked_owners_.contains(owner)) {
      waits[job_id] = WaitFor(Waiting::CAUSE_OWNER,
                              "its owner has no access to the server");
    } else if (++owners[owner].running > limits.max_running &&
               limits.max_running > 0 && IsUsersJob(*record)) {
      waits[job_id] =
          WaitFor(Waiting::CAUSE_OWNER,
                  absl::StrCat("the server runs ", limits.max_running,
                               " of each owner's jobs at once"));
    } else {
      placed.push_back(record);
      ResourceRequest& request =
          queue.emplace_back(ResourcesFor(*record, options_.cluster));
      request.owner = owner;
      if (limits.preemption || !IsUsersJob(*record)) {
        request.preempts_below = SharedPriority(*record, limits);
      }
    }
  }
  const std::vector<Decision> decisions = Place(queue, DeviceStates());
  for (size_t i = 0; i < decisions.size(); ++i) {
    const Decision& decision = decisions[i];
    // A copy, because starting the job replaces its record.
    const std::string job_id = placed[i]->job().job_id();
    if (decision.devices.empty()) {
      waits[job_id] = decision.waiting;
    } else if (!Assign(job_id, decision.devices)) {
      waits[job_id] =
          WaitFor(Waiting::CAUSE_DISK,
                  "the server cannot write to its database; see its log");
    }
    for (const std::string& victim : decision.victims) {
      metrics_.CountPreemption(PreemptionReason::kPriority);
      Interrupt(*pool_.ByJob(victim), "it was pre-empted by job " + job_id);
    }
  }
  std::array<int, 2> positions{};
  for (const JobRecord* record : pending) {
    const auto found = waits.find(record->job().job_id());
    if (found != waits.end()) {
      found->second.set_position(
          ++positions[OnGpu(record->job().plan().spec()) ? 1 : 0]);
    }
  }
  for (const auto& [job_id, waiting] : waits) {
    if (!options_.fail_fast || waiting.cause() != Waiting::CAUSE_DEVICE) {
      continue;
    }
    CheckStored(
        job_id,
        jobs_.EndAttempt(job_id, {AttemptOutcome::kFailed,
                                  Error(absl::StatusCode::kAborted,
                                        "WORKER_CRASHED", waiting.message())}));
  }
  pending_reasons_.Replace(std::move(waits));
}

}  // namespace rankfold
