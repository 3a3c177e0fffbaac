// The scheduler's dealings with one worker, from its start to its end.

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "common/version.h"
#include "server/scheduler/job_needs.h"
#include "server/scheduler/scheduler.h"

namespace rankfold {
namespace {

// Loading LibTorch from a cold disk is not a hang.
constexpr absl::Duration kMinStartTimeout = absl::Minutes(2);

absl::Status StaleWorker() {
  return Error(absl::StatusCode::kPermissionDenied, "STALE_WORKER",
               "this worker's attempt is over");
}

// Otherwise a worker could make any file whose hash it knows its job's.
absl::Status CheckOutput(const Attempt& attempt, const v1::File& file) {
  for (const HeldFile& output : attempt.outputs) {
    if (output.file.sha256() == file.sha256()) return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied, "NOT_OWNER",
               "that is not an output of this attempt");
}

AttemptOutcome Interrupted(std::string_view why) {
  return {AttemptOutcome::kInterrupted, absl::AbortedError(why)};
}

AttemptOutcome Lost(std::string_view reason, std::string_view message) {
  return {AttemptOutcome::kLost,
          Error(absl::StatusCode::kAborted, reason, message)};
}

}  // namespace

void Scheduler::SuperviseSlot(Slot& slot, absl::Duration elapsed) {
  if (slot.attempt && slot.attempt->replica > 0) return SuperviseFollower(slot);
  if (slot.worker != nullptr) {
    if (const auto exit_status = slot.worker->PollExit()) {
      ReapWorker(slot, *exit_status);
    }
  }
  if (slot.worker == nullptr) {
    const std::string problem = slot.device->problem;
    if (!draining_ && !options_.cluster) pool_.StartWorker(slot);
    needs_dispatch_ |= problem != slot.device->problem;
    return;
  }
  slot.since_progress += elapsed;
  if (!slot.connected && !options_.cluster &&
      slot.since_progress > std::max(options_.hang_timeout, kMinStartTimeout)) {
    WorkerPool::Kill(slot);
  }
  if (!slot.attempt || slot.killed) return;
  if (clock_.Now() >= slot.attempt->kill_time) {
    return StopWorker(slot, Interrupted(slot.attempt->stop));
  }
  if (draining_) {
    Interrupt(slot, "the server shut down");
    if (clock_.Now() >= drain_deadline_) {
      StopWorker(slot, Interrupted("the server shut down"));
    }
  } else if (disk_full_ && slot.attempt->stop.empty()) {
    metrics_.CountPreemption(PreemptionReason::kDisk);
    slot.attempt->out_of_disk = slot.attempt->started;
    Interrupt(slot, "the server's disk is full");
  }
  if (slot.attempt->started) slot.attempt->run_time += elapsed;
  CheckOwnerLimits(slot);
  if (!slot.attempt->started) {
    const std::string waiting = slot.worker->Waiting();
    needs_dispatch_ |= std::exchange(slot.attempt->waiting, waiting) != waiting;
    return;
  }
  if (slot.since_progress > options_.hang_timeout) {
    metrics_.CountWorkerRestart(RestartReason::kHang);
    StopWorker(slot,
               Lost("WORKER_HUNG",
                    absl::StrCat("the worker made no progress for ",
                                 absl::FormatDuration(options_.hang_timeout),
                                 " in its ", slot.attempt->phase)));
  }
  if (!slot.device->capacity.gpu && !options_.cluster) {
    CheckMemory(slot, slot.worker->MemoryBytes() - slot.attempt->idle_bytes);
  }
}

void Scheduler::CheckOwnerLimits(Slot& slot) {
  const Attempt& attempt = *slot.attempt;
  if (revoked_owners_.contains(attempt.owner)) {
    Interrupt(slot, "its owner lost access to the server");
  }
  const absl::Duration most = options_.owners.max_run_time;
  if (!attempt.started || most == absl::InfiniteDuration()) return;
  const JobRecord& record = jobs_.Unfinished(attempt.job_id);
  if (!IsUsersJob(record) ||
      absl::Seconds(record.run_seconds()) + attempt.run_time <= most) {
    return;
  }
  EndAfterCheckpoint(
      slot,
      {AttemptOutcome::kFailed,
       Error(absl::StatusCode::kDeadlineExceeded, "RUN_TIME_EXCEEDED",
             absl::StrCat("the job has run for ", absl::FormatDuration(most),
                          ", which is the server's --max-run-time; resume it, "
                          "or train for fewer steps"))});
}

void Scheduler::SuperviseFollower(Slot& slot) {
  Slot* leader = pool_.LeaderOf(*slot.attempt);
  const std::optional<WorkerExit> exit_status = slot.worker->PollExit();
  if (leader == nullptr || leader->killed) {
    WorkerPool::Kill(slot);
  } else if (exit_status) {
    metrics_.CountWorkerRestart(RestartReason::kCrash);
    StopWorker(*leader,
               Lost("WORKER_CRASHED", "a replica " + exit_status->text));
  }
  if (!exit_status) return;
  pool_.Release(slot, exit_status->text);
  Wake();
}

void Scheduler::ReapWorker(Slot& slot, const WorkerExit& exit_status) {
  // A job in a cluster's queue is paused or cancelled at once.
  const bool has_job = slot.attempt && (slot.attempt->started ||
                                        jobs_.IsPending(slot.attempt->job_id));
  // The slot keeps the job until its new state has been stored.
  if (has_job && !RecordExit(slot, exit_status)) return;
  pool_.Release(slot, exit_status.text);
  Wake();
}

bool Scheduler::RecordExit(Slot& slot, const WorkerExit& exit_status) {
  Attempt& attempt = *slot.attempt;
  const std::string text = "the worker " + exit_status.text;
  if (exit_status.cause == WorkerExit::kRefused) {
    StopWorker(
        slot,
        {AttemptOutcome::kFailed,
         Error(absl::StatusCode::kFailedPrecondition, "CLUSTER_REFUSED",
               absl::StrCat("the cluster refused the job (", exit_status.text,
                            "); lower resources.replicas, threads or "
                            "max_memory, or check the server's options"))});
  } else if (!attempt.outcome && exit_status.cause == WorkerExit::kFault &&
             (attempt.claimed || options_.cluster)) {
    metrics_.CountWorkerRestart(RestartReason::kCrash);
    StopWorker(slot, Lost("WORKER_CRASHED", text));
  }
  // Another replica may have reported the loss before the cluster gave its
  // cause.
  if (exit_status.cause == WorkerExit::kPreempted && attempt.outcome &&
      attempt.outcome->kind == AttemptOutcome::kLost) {
    attempt.outcome = Interrupted(text);
  }
  // One that was pre-empted, or died while it waited, did not die of this job.
  StopWorker(slot, Interrupted(text));
  if (std::exchange(attempt.out_of_disk, false)) {
    const JobRecord& record = jobs_.Unfinished(attempt.job_id);
    const int copies =
        options_.cluster ? 0 : ReplicasOf(record.job().plan().spec());
    // The record's figure, if it has one, has just proved too small.
    attempt.outcome->disk_bytes = std::max(
        DiskBytesFor(record, *state_.files, copies) + state_.disk->Margin(),
        2 * record.disk_bytes());
    try_disk_again_ = clock_.Now() + absl::Seconds(3);
  }
  attempt.outcome->run_time = attempt.run_time;
  return clock_.Now() >= store_again_ &&
         CheckStored(attempt.job_id,
                     jobs_.EndAttempt(attempt.job_id, *attempt.outcome));
}

void Scheduler::CheckMemory(Slot& slot, int64_t used) {
  Attempt& attempt = *slot.attempt;
  if (slot.killed) return;
  // An estimate may be wrong, so a reservation may grow into what nobody has.
  const int64_t most = attempt.limit.value_or(
      attempt.reserved_bytes + slot.device->capacity.bytes -
      pool_.ReservedBytes(*slot.device));
  if (used <= most) {
    needs_dispatch_ |= used > attempt.reserved_bytes;
    attempt.reserved_bytes = std::max(attempt.reserved_bytes, used);
    return;
  }
  metrics_.CountWorkerRestart(RestartReason::kMemory);
  StopWorker(
      slot,
      {AttemptOutcome::kFailed,
       Error(absl::StatusCode::kResourceExhausted, "MEMORY_SHARE_EXCEEDED",
             absl::StrCat("the worker took ", FormatBytes(used),
                          ", and could have ", FormatBytes(most),
                          "; reserve more with resources.max_memory, or lower "
                          "training.batch_size"))});
}

void Scheduler::Interrupt(Slot& slot, std::string_view why) {
  Attempt& attempt = *slot.attempt;
  if (!attempt.stop.empty()) return;
  attempt.stop = why;
  if (!attempt.stepped) StopWorker(slot, Interrupted(why));
  Wake();
}

void Scheduler::EndAfterCheckpoint(Slot& slot, AttemptOutcome outcome) {
  // For the step, and then for a slow disk: 12 bytes each at 50 MB/s.
  constexpr absl::Duration kGrace = absl::Seconds(5);
  constexpr double kParametersPerSecond = 4e6;
  Attempt& attempt = *slot.attempt;
  if (attempt.final_outcome || attempt.outcome) return;
  attempt.final_outcome = std::move(outcome);
  attempt.kill_time = clock_.Now();
  if (attempt.stepped) {
    const v1::Plan& plan = jobs_.Unfinished(attempt.job_id).job().plan();
    const auto parameters = static_cast<double>(
        std::max(plan.size().parameters(), plan.teacher().size().parameters()));
    attempt.kill_time +=
        kGrace + absl::Seconds(parameters / kParametersPerSecond);
  }
  Interrupt(slot, "it is ending");
}

// The job moves on only once its worker is gone, so that there are never two.
void Scheduler::StopWorker(Slot& slot, AttemptOutcome outcome) {
  if (slot.attempt->outcome) return;
  slot.attempt->outcome =
      slot.attempt->final_outcome.value_or(std::move(outcome));
  WorkerPool::Kill(slot);
  Wake();
}

absl::StatusOr<Slot*> Scheduler::BusySlotOf(const std::string& token) {
  Slot* slot = pool_.ByToken(token);
  if (slot != nullptr) {
    slot = slot->attempt ? pool_.LeaderOf(*slot->attempt) : nullptr;
  }
  if (slot == nullptr || slot->killed || !slot->attempt->started) {
    return StaleWorker();
  }
  return slot;
}

// A token lets in one worker, and then each of its job's replicas once.
absl::Status Scheduler::RegisterWorker(Slot& slot,
                                       const internal::ClaimRequest& request) {
  if (slot.killed) return StaleWorker();
  if (request.has_replica()) {
    if (!slot.attempt || request.replica() < 0 ||
        request.replica() >=
            ReplicasOf(
                jobs_.Unfinished(slot.attempt->job_id).job().plan().spec()) ||
        !slot.attempt->joined.insert(request.replica()).second) {
      return StaleWorker();
    }
  } else if (slot.connected) {
    return StaleWorker();
  }
  if (request.version() != kVersion) {
    absl::Status mismatch =
        Error(absl::StatusCode::kFailedPrecondition, "WRONG_WORKER_VERSION",
              absl::StrCat("the worker has version ", Quote(request.version()),
                           ", and the server ", kVersion,
                           "; install the same one for both"));
    if (slot.attempt) StopWorker(slot, {AttemptOutcome::kFailed, mismatch});
    return mismatch;
  }
  WorkerPool::NoteConnected(slot);
  Dispatch();
  return absl::OkStatus();
}

absl::StatusOr<Scheduler::Assignment> Scheduler::Claim(
    const std::string& token, const internal::ClaimRequest& request,
    absl::FunctionRef<bool()> abandoned) {
  const absl::MutexLock lock(mutex_);
  Slot* slot = pool_.ByToken(token);
  if (slot == nullptr) return StaleWorker();
  RETURN_IF_ERROR(RegisterWorker(*slot, request));
  for (;; clock_.Wait(changed_, mutex_, absl::Seconds(1))) {
    if (slot->token != token || slot->killed) return StaleWorker();
    if (abandoned()) {
      // A cluster has more to say of why.
      if (!options_.cluster) WorkerPool::Kill(*slot);
      return StaleWorker();
    }
    if (!slot->attempt) continue;
    Attempt& attempt = *slot->attempt;
    // Its leader may have ended, and the job with it.
    if (const Slot* leader = pool_.LeaderOf(attempt);
        leader == nullptr || leader->killed) {
      return StaleWorker();
    }
    const v1::JobSpec& spec =
        jobs_.Unfinished(attempt.job_id).job().plan().spec();
    const bool starts_others = ReplicasOf(spec) > 1 && !OnGpu(spec);
    const bool all_here = !request.has_replica() ||
                          std::ssize(attempt.joined) == ReplicasOf(spec);
    if (!attempt.started && all_here &&
        MarkRunning(attempt.job_id, *slot->device)) {
      attempt.started = true;
      slot->since_progress = absl::ZeroDuration();
      Wake();
    }
    if (!attempt.started) continue;
    attempt.claimed = true;
    Assignment assignment{jobs_.Unfinished(attempt.job_id)};
    if (request.has_replica() || !starts_others) {
      assignment.replica =
          request.has_replica() ? request.replica() : attempt.replica;
    }
    assignment.memory_bytes = attempt.limit;
    if (!attempt.limit && !options_.cluster) {
      // Each slot may grow into its part of what nobody has reserved.
      const Device& device = *slot->device;
      const int64_t spare = std::max<int64_t>(
          0, device.AvailableBytes() - pool_.ReservedBytes(device));
      assignment.memory_bytes =
          attempt.reserved_bytes + spare / device.capacity.slots;
    }
    return assignment;
  }
}

absl::StatusOr<std::string> Scheduler::ExchangeGroupId(
    const std::string& token, const std::string& group_id) {
  const absl::MutexLock lock(mutex_);
  for (;; clock_.Wait(changed_, mutex_, absl::Seconds(1))) {
    ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
    std::string& known = slot->attempt->group_id;
    if (known.empty() && !group_id.empty()) {
      known = group_id;
      changed_.SignalAll();
    }
    if (!known.empty()) return known;
  }
}

absl::StatusOr<JobRecord> Scheduler::JobOf(const std::string& token) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Slot* slot, BusySlotOf(token));
  return jobs_.Unfinished(slot->attempt->job_id);
}

absl::StatusOr<bool> Scheduler::Heartbeat(
    const std::string& token, const internal::PulseRequest& heartbeat) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  slot->attempt->phase = heartbeat.phase();
  // Only a checkpoint makes this an interruption. A launcher also signals the
  // others when one has crashed.
  if (heartbeat.signalled() && slot->attempt->stop.empty()) {
    slot->attempt->stop = "a replica got a signal to stop";
    Wake();
  }
  if (heartbeat.progressed()) slot->since_progress = absl::ZeroDuration();
  const absl::Time deadline =
      clock_.Now() +
      std::min(absl::Milliseconds(500), options_.hang_timeout / 8);
  while (slot->attempt->stop.empty() && clock_.Now() < deadline) {
    clock_.Wait(changed_, mutex_, deadline - clock_.Now());
    RETURN_IF_ERROR(BusySlotOf(token).status());
  }
  return !slot->attempt->stop.empty();
}

absl::Status Scheduler::Report(const std::string& token,
                               const std::vector<v1::Event>& events) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  RETURN_IF_ERROR(jobs_.Report(slot->attempt->job_id, events));
  for (const v1::Event& event : events) {
    if (!event.has_progress()) continue;
    slot->attempt->stepped = true;
    // A GPU's memory, or another machine's, shows only in the worker's own
    // figures.
    if (slot->device->capacity.gpu || options_.cluster) {
      // A graph's pool holds more than its tensors do.
      const v1::Memory& memory = event.progress().memory();
      CheckMemory(*slot,
                  std::max(memory.peak_bytes(), memory.reserved_bytes()));
    }
  }
  return absl::OkStatus();
}

absl::Status Scheduler::RetainOutput(const std::string& token,
                                     HeldFile output) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  slot->attempt->outputs.push_back(std::move(output));
  return absl::OkStatus();
}

absl::Status Scheduler::CommitCheckpoint(const std::string& token,
                                         const v1::Checkpoint& checkpoint) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  RETURN_IF_ERROR(CheckOutput(*slot->attempt, checkpoint.file()));
  RETURN_IF_ERROR(jobs_.AddCheckpoint(slot->attempt->job_id, checkpoint));
  slot->attempt->outputs.clear();
  return absl::OkStatus();
}

absl::Status Scheduler::Succeed(const std::string& token,
                                const v1::Result& result,
                                const v1::File& result_file) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  if (slot->attempt->final_outcome) {
    StopWorker(*slot, Interrupted(slot->attempt->stop));
    return StaleWorker();
  }
  for (const auto& [name, file] : result.files()) {
    RETURN_IF_ERROR(CheckOutput(*slot->attempt, file));
  }
  // The data expires from now, however long ago the job was submitted.
  const JobRecord& record = jobs_.Unfinished(slot->attempt->job_id);
  state_.files->Find(record.corpus_sha256()).IgnoreError();
  for (const auto& [name, sha256] : record.job().inputs()) {
    state_.files->Find(sha256).IgnoreError();
  }
  RETURN_IF_ERROR(jobs_.Succeed(slot->attempt->job_id, result, result_file));
  slot->attempt.reset();
  // Quicker than letting LibTorch shut down.
  WorkerPool::Kill(*slot);
  Wake();
  return absl::OkStatus();
}

absl::Status Scheduler::AwaitDisk(const std::string& token) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  slot->attempt->out_of_disk = true;
  StopWorker(*slot, Interrupted("the server's disk is full"));
  return absl::OkStatus();
}

absl::Status Scheduler::Finish(const std::string& token,
                               AttemptOutcome outcome) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Slot * slot, BusySlotOf(token));
  const Attempt& attempt = *slot->attempt;
  if (outcome.kind == AttemptOutcome::kInterrupted && !attempt.stop.empty()) {
    outcome = Interrupted(attempt.stop);
  } else if (outcome.kind == AttemptOutcome::kLost) {
    metrics_.CountWorkerRestart(RestartReason::kCrash);
  } else if (ReasonOf(outcome.cause) == kOutOfMemory &&
             std::ranges::any_of(pool_.slots(), [&](const Slot& one) {
               return one.attempt && one.attempt->number == attempt.number &&
                      one.attempt->shared;
             })) {
    // A neighbour may have taken it.
    outcome = Interrupted(
        "it ran out of memory beside other jobs, and will run alone");
    outcome.alone = true;
  }
  StopWorker(*slot, std::move(outcome));
  return absl::OkStatus();
}

}  // namespace rankfold
