#include "server/scheduler/job_table.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/extension.h"
#include "google/protobuf/util/time_util.h"

namespace rankfold {
namespace {

using google::protobuf::util::TimeUtil;
using v1::Job;

constexpr absl::Duration kMetricsGrace = absl::Minutes(1);
constexpr size_t kMostEndedWithMetrics = 32;
// The latest, and one to fall back on.
constexpr int kCheckpointsKept = 2;

v1::Event StateEvent(const Job& job) {
  v1::Event event;
  event.mutable_state_change()->set_state(job.state());
  event.mutable_state_change()->set_reason(job.state_reason());
  return event;
}

absl::Time TimeOf(const google::protobuf::Timestamp& time) {
  return absl::FromUnixNanos(TimeUtil::TimestampToNanoseconds(time));
}

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  return TimeUtil::NanosecondsToTimestamp(absl::ToUnixNanos(time));
}

void ShowLatestCheckpoint(JobRecord& record) {
  record.mutable_job()->clear_checkpoint();
  if (record.checkpoints().empty()) return;
  *record.mutable_job()->mutable_checkpoint() = record.checkpoints(0);
}

// The state that an action leads to, or UNSPECIFIED if it is not possible.
Job::State StateAfter(JobAction action, Job::State state) {
  const bool has_worker =
      state == Job::STATE_RUNNING || state == Job::STATE_SUSPENDING;
  if (state == Job::STATE_CANCELLING || state == Job::STATE_CANCELLED) {
    return action == JobAction::kCancel ? state : Job::STATE_UNSPECIFIED;
  }
  if (IsFinal(state)) return Job::STATE_UNSPECIFIED;
  if (action == JobAction::kCancel) {
    return has_worker ? Job::STATE_CANCELLING : Job::STATE_CANCELLED;
  }
  if (action == JobAction::kPause) {
    return has_worker ? Job::STATE_SUSPENDING : Job::STATE_SUSPENDED;
  }
  return has_worker ? Job::STATE_RUNNING : Job::STATE_PENDING;
}

absl::Status NoRetryLeft(const absl::Status& fault) {
  return Error(
      absl::StatusCode::kAborted, ReasonOf(fault),
      absl::StrCat(
          fault.message(),
          ", and the job has no retry left; see the server's log",
          absl::StrContains(fault.message(), "signal 9")
              ? ". Signal 9 often means that the machine ran out of memory"
              : ""));
}

// A job can take the server with it, as where Kubernetes kills a whole
// container that is out of memory. Running alone lets the other jobs get on.
AttemptOutcome AfterRestarts(int restarts) {
  constexpr int kRestartsToRunAlone = 3;
  constexpr int kMostRestarts = 6;
  if (restarts < kMostRestarts) {
    return {.kind = AttemptOutcome::kInterrupted,
            .cause = absl::AbortedError("the server restarted"),
            .alone = restarts >= kRestartsToRunAlone};
  }
  return {
      AttemptOutcome::kFailed,
      Error(absl::StatusCode::kAborted, "SERVER_KEPT_DYING",
            absl::StrCat(
                "the server was killed ", restarts,
                " times while this job ran, with no checkpoint in "
                "between; give the server more memory, and resume the job"))};
}

}  // namespace

std::string_view VerbOf(JobAction action) {
  if (action == JobAction::kCancel) return "cancel";
  return action == JobAction::kPause ? "pause" : "resume";
}

v1::SchedulingSpec::Priority PriorityOf(const Job& job) {
  return job.plan().spec().scheduling().priority();
}

absl::StatusOr<std::optional<Job>> FindSameJob(JobStore& store,
                                               const JobRecord& wanted) {
  const absl::StatusOr<JobRecord> record = store.Find(wanted.job().job_id());
  if (absl::IsNotFound(record.status())) return std::nullopt;
  RETURN_IF_ERROR(record.status());
  const Job& job = record->job();
  const bool own = job.owner() == wanted.job().owner();
  const bool same_model =
      std::ranges::all_of(wanted.pretrained(), [&](const auto& file) {
        const auto found = record->pretrained().find(file.first);
        return found != record->pretrained().end() &&
               found->second == file.second;
      });
  if (own && same_model && job.fingerprint() == wanted.job().fingerprint()) {
    return job;
  }
  return Error(
      absl::StatusCode::kAlreadyExists, "JOB_ID_TAKEN",
      absl::StrCat("job ", Quote(job.job_id()), " exists with ",
                   own ? "another spec or other data" : "another owner",
                   "; choose another id"));
}

JobTable::Position JobTable::Find(const std::string& job_id) {
  return std::ranges::find_if(unfinished_, [&](const Entry& entry) {
    return entry.record.job().job_id() == job_id;
  });
}

const JobRecord& JobTable::Unfinished(const std::string& job_id) {
  return Find(job_id)->record;
}

absl::Status JobTable::Transition(Position entry, JobRecord record,
                                  Job::State state, std::string_view reason) {
  Job& job = *record.mutable_job();
  job.set_state(state);
  job.set_state_reason(reason);
  if (IsFinal(state)) *job.mutable_end_time() = ToTimestamp(clock_.Now());
  if (state == Job::STATE_SUCCEEDED) record.clear_checkpoints();
  ShowLatestCheckpoint(record);
  RETURN_IF_ERROR(store_.Save(record, {StateEvent(job)}, /*existing=*/true));
  Log(state == Job::STATE_FAILED ? Level::kWarning : Level::kInfo,
      "a job changed its state",
      {{"job_id", job.job_id()},
       {"attempt", job.attempt()},
       {"state", ShortName(state)},
       {"reason", reason}});
  entry->entered_state = clock_.Now();
  entry->record = std::move(record);
  if (IsFinal(state)) {
    metrics_.CountFinished(MethodName(entry->record.job().plan().spec()),
                           state);
    PruneEndedJobs();
    ended_.splice(ended_.end(), unfinished_, entry);
  }
  return absl::OkStatus();
}

absl::Status JobTable::Recover() {
  ASSIGN_OR_RETURN(const std::vector<JobRecord> records, store_.Unfinished());
  for (const JobRecord& record : records) {
    unfinished_.push_back({record, clock_.Now()});
    const Job::State state = record.job().state();
    if (state == Job::STATE_PENDING || state == Job::STATE_SUSPENDED) continue;
    const int restarts = record.restarts_since_checkpoint() + 1;
    unfinished_.back().record.set_restarts_since_checkpoint(restarts);
    RETURN_IF_ERROR(EndAttempt(record.job().job_id(), AfterRestarts(restarts)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Job> JobTable::Add(JobRecord record) {
  Job& job = *record.mutable_job();
  job.set_state(Job::STATE_PENDING);
  *job.mutable_create_time() = ToTimestamp(clock_.Now());
  ShowLatestCheckpoint(record);
  RETURN_IF_ERROR(store_.Save(record, {StateEvent(job)}));
  Log(Level::kInfo, "a job was created",
      {{"job_id", job.job_id()}, {"owner", job.owner()}});
  // A deleted job may have had the id.
  ended_.remove_if([&](const Entry& old) {
    return old.record.job().job_id() == job.job_id();
  });
  unfinished_.push_back({record, clock_.Now()});
  return job;
}

absl::StatusOr<Job> JobTable::ApplyAction(JobAction action,
                                          const std::string& job_id,
                                          JobCheck check) {
  ASSIGN_OR_RETURN(const JobRecord record, store_.Find(job_id));
  RETURN_IF_ERROR(check(record.job()));
  const Job::State state = record.job().state();
  if (action == JobAction::kResume && EndedShort(state)) {
    return Revive(record);
  }
  const Job::State next = StateAfter(action, state);
  if (next == state) return record.job();
  if (next == Job::STATE_UNSPECIFIED) {
    const bool cancelled =
        state == Job::STATE_CANCELLING || state == Job::STATE_CANCELLED;
    return Error(absl::StatusCode::kFailedPrecondition, "JOB_ENDED",
                 absl::StrCat("job ", job_id, " has already ",
                              cancelled ? "been cancelled" : ShortName(state),
                              ", so there is nothing to ", VerbOf(action)));
  }
  const auto entry = Find(job_id);
  RETURN_IF_ERROR(
      Transition(entry, record, next,
                 action == JobAction::kResume ? "it was resumed" : ""));
  return entry->record.job();
}

absl::StatusOr<Job> JobTable::Revive(JobRecord record) {
  Job& job = *record.mutable_job();
  job.clear_error();
  job.clear_end_time();
  job.clear_progress();
  record.clear_lost_since_checkpoint();
  record.clear_restarts_since_checkpoint();
  record.clear_run_seconds();
  record.set_revived_seconds(absl::ToUnixSeconds(clock_.Now()) + 1);
  // It joins the table only once it is stored.
  std::list<Entry> revived(1);
  RETURN_IF_ERROR(Transition(revived.begin(), record, Job::STATE_PENDING,
                             "it was resumed"));
  ended_.remove_if([&](const Entry& old) {
    return old.record.job().job_id() == job.job_id();
  });
  const auto younger =
      std::ranges::find_if(unfinished_, [&](const Entry& entry) {
        return TimeOf(entry.record.job().create_time()) >
               TimeOf(job.create_time());
      });
  unfinished_.splice(younger, revived);
  return std::prev(younger)->record.job();
}

std::set<std::string> JobTable::Owners() const {
  std::set<std::string> owners;
  for (const Entry& entry : unfinished_) {
    owners.insert(entry.record.job().owner());
  }
  return owners;
}

std::vector<const JobRecord*> JobTable::Pending() const {
  std::vector<const JobRecord*> pending;
  for (const Entry& entry : unfinished_) {
    if (entry.record.job().state() == Job::STATE_PENDING) {
      pending.push_back(&entry.record);
    }
  }
  std::ranges::stable_sort(
      pending, std::greater(),
      [](const JobRecord* record) { return PriorityOf(record->job()); });
  return pending;
}

bool JobTable::IsPending(const std::string& job_id) {
  const auto entry = Find(job_id);
  return entry != unfinished_.end() &&
         entry->record.job().state() == Job::STATE_PENDING;
}

absl::Status JobTable::Replace(JobRecord record) {
  RETURN_IF_ERROR(store_.Save(record, {}, /*existing=*/true));
  if (const auto entry = Find(record.job().job_id());
      entry != unfinished_.end()) {
    entry->record = std::move(record);
  }
  return absl::OkStatus();
}

absl::Status JobTable::Replan(const std::string& job_id, v1::Plan plan,
                              JobCheck check, bool restarts_deadline) {
  ASSIGN_OR_RETURN(JobRecord record, store_.Find(job_id));
  RETURN_IF_ERROR(check(record.job()));
  const Job::State state = record.job().state();
  if (state != Job::STATE_SUSPENDED && !EndedShort(state)) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "JOB_NOT_PAUSED",
        absl::StrCat("job ", job_id, " is ", ShortName(state),
                     "; pause it before changing its replicas or limits"));
  }
  *record.mutable_job()->mutable_plan() = std::move(plan);
  if (restarts_deadline) {
    record.set_revived_seconds(absl::ToUnixSeconds(clock_.Now()) + 1);
  }
  return Replace(std::move(record));
}

absl::StatusOr<Job> JobTable::Share(const std::string& job_id,
                                    ShareRule readers_of) {
  ASSIGN_OR_RETURN(JobRecord record, store_.Find(job_id));
  ASSIGN_OR_RETURN(const std::set<std::string> readers,
                   readers_of(record.job()));
  record.mutable_job()->mutable_shared_with()->Assign(readers.begin(),
                                                      readers.end());
  RETURN_IF_ERROR(Replace(record));
  return record.job();
}

std::vector<std::string> JobTable::PastDeadline() const {
  const absl::Time now = clock_.Now();
  std::vector<std::string> late;
  for (const Entry& entry : unfinished_) {
    const Job& job = entry.record.job();
    const v1::SchedulingSpec& scheduling = job.plan().spec().scheduling();
    if (scheduling.has_deadline_seconds() &&
        now > std::max(TimeOf(job.create_time()),
                       absl::FromUnixSeconds(entry.record.revived_seconds())) +
                  absl::Seconds(scheduling.deadline_seconds())) {
      late.push_back(job.job_id());
    }
  }
  return late;
}

absl::Status JobTable::Start(const std::string& job_id,
                             const std::string& gpu_uuid) {
  const auto entry = Find(job_id);
  const absl::Duration waited = clock_.Now() - entry->entered_state;
  JobRecord record = entry->record;
  Job& job = *record.mutable_job();
  job.set_gpu_uuid(gpu_uuid);
  job.set_attempt(job.attempt() + 1);
  job.clear_progress();
  *job.mutable_start_time() = ToTimestamp(clock_.Now());

  RETURN_IF_ERROR(Transition(entry, std::move(record), Job::STATE_RUNNING));
  *entry = {std::move(entry->record), entry->entered_state};
  metrics_.ObserveQueueWait(PriorityOf(entry->record.job()),
                            absl::ToDoubleSeconds(waited));
  return absl::OkStatus();
}

absl::Status JobTable::Report(const std::string& job_id,
                              const std::vector<v1::Event>& events) {
  const auto position = Find(job_id);
  Entry entry = *position;
  for (const v1::Event& event : events) {
    if (event.has_progress()) {
      *entry.record.mutable_job()->mutable_progress() = event.progress();
      entry.last_step = clock_.Now();
    }
    if (event.has_ranks()) entry.ranks = event.ranks();
    if (event.has_evaluation()) entry.evaluation = event.evaluation();
    // The worker found any later checkpoint damaged.
    auto& checkpoints = *entry.record.mutable_checkpoints();
    while (event.has_resume() && !checkpoints.empty() &&
           checkpoints[0].step() > event.resume().step()) {
      checkpoints.erase(checkpoints.begin());
    }
  }
  ShowLatestCheckpoint(entry.record);
  RETURN_IF_ERROR(store_.Save(entry.record, events));
  for (const v1::Event& event : events) {
    if (event.has_gpu_check()) metrics_.CountMismatches(event.gpu_check());
  }
  metrics_.CountCaptures(
      /*succeeded=*/true,
      entry.record.job().progress().graph_captures() -
          position->record.job().progress().graph_captures());
  *position = std::move(entry);
  return absl::OkStatus();
}

absl::Status JobTable::AddCheckpoint(const std::string& job_id,
                                     v1::Checkpoint checkpoint) {
  const auto entry = Find(job_id);
  *checkpoint.mutable_time() = ToTimestamp(clock_.Now());
  JobRecord record = entry->record;
  record.clear_disk_bytes();
  if (checkpoint.step() > record.job().checkpoint().step()) {
    record.clear_lost_since_checkpoint();
    record.clear_restarts_since_checkpoint();
  }
  Job& job = *record.mutable_job();
  if (IsKeptCheckpoint(job.plan(), job.checkpoint().step(),
                       checkpoint.step())) {
    // A job that went back to an older checkpoint repeats these.
    auto& kept = *job.mutable_kept_checkpoints();
    while (!kept.empty() && kept.rbegin()->step() >= checkpoint.step()) {
      kept.RemoveLast();
    }
    *kept.Add() = checkpoint;
  }
  record.clear_checkpoints();
  *record.add_checkpoints() = checkpoint;
  for (const v1::Checkpoint& older : entry->record.checkpoints()) {
    if (record.checkpoints_size() < kCheckpointsKept) {
      *record.add_checkpoints() = older;
    }
  }
  ShowLatestCheckpoint(record);
  v1::Event event;
  *event.mutable_checkpoint() = checkpoint;
  RETURN_IF_ERROR(store_.Save(record, {event}));
  metrics_.ObserveCheckpoint(MethodName(record.job().plan().spec()),
                             checkpoint.save_seconds());
  entry->record = std::move(record);
  return absl::OkStatus();
}

absl::Status JobTable::Succeed(const std::string& job_id,
                               const v1::Result& result,
                               const v1::File& result_file) {
  JobRecord record = Unfinished(job_id);
  *record.mutable_job()->mutable_result() = result;
  *record.mutable_result_file() = result_file;
  // Under wsd, an extension goes on from a kept one.
  const Job& job = record.job();
  if (job.has_checkpoint() && !UsesWsd(job.plan().spec().optimizer())) {
    RETURN_IF_ERROR(
        store_.AddUploader(job.checkpoint().file().sha256(), job.owner()));
    *record.mutable_last_checkpoint() = job.checkpoint();
  }
  return Transition(Find(job_id), std::move(record), Job::STATE_SUCCEEDED,
                    result.target_met() ? "" : "the size target was missed");
}

absl::Status JobTable::EndAttempt(const std::string& job_id,
                                  AttemptOutcome outcome) {
  const auto entry = Find(job_id);
  JobRecord record = entry->record;
  Job& job = *record.mutable_job();
  if (job.state() == Job::STATE_CANCELLING) {
    return Transition(entry, std::move(record), Job::STATE_CANCELLED);
  }
  record.set_run_seconds(record.run_seconds() +
                         absl::ToDoubleSeconds(outcome.run_time));
  // This can happen only once, so it spends no retry.
  const bool drop_graphs =
      ReasonOf(outcome.cause) == kCaptureFailed && !record.without_graphs();
  if (drop_graphs) {
    record.set_without_graphs(true);
  } else if (outcome.kind == AttemptOutcome::kLost) {
    job.set_lost_workers(job.lost_workers() + 1);
    record.set_lost_since_checkpoint(record.lost_since_checkpoint() + 1);
    if (record.lost_since_checkpoint() > retries_) {
      outcome = {AttemptOutcome::kFailed, NoRetryLeft(outcome.cause)};
    }
  }
  if (outcome.kind == AttemptOutcome::kFailed) {
    const google::rpc::Status error = ToProto(outcome.cause);
    *job.mutable_error() = error;
    return Transition(entry, std::move(record), Job::STATE_FAILED,
                      error.message());
  }
  record.set_disk_bytes(outcome.disk_bytes);
  record.set_alone(record.alone() || outcome.alone);
  const int64_t step = job.checkpoint().step();
  if (job.progress().step() != step) job.clear_progress();
  const std::string reason =
      absl::StrCat(outcome.cause.message(), "; the job goes on from step ",
                   step, drop_graphs ? " without graphs" : "");
  const Job::State next = job.state() == Job::STATE_SUSPENDING
                              ? Job::STATE_SUSPENDED
                              : Job::STATE_PENDING;
  RETURN_IF_ERROR(Transition(entry, std::move(record), next, reason));
  if (drop_graphs) metrics_.CountCaptures(/*succeeded=*/false, 1);
  return absl::OkStatus();
}

void JobTable::PruneEndedJobs() {
  while (ended_.size() >= kMostEndedWithMetrics ||
         (!ended_.empty() &&
          clock_.Now() - ended_.front().entered_state > kMetricsGrace)) {
    ended_.pop_front();
  }
}

ServerSnapshot JobTable::Snapshot() {
  PruneEndedJobs();
  ServerSnapshot snapshot;
  for (int number = 1; number <= Job::State_MAX; ++number) {
    const auto state = static_cast<Job::State>(number);
    if (const auto count = store_.Count(state); count.ok()) {
      snapshot.jobs_by_state[state] = *count;
    }
  }
  for (const Entry& entry : unfinished_) {
    const Job& job = entry.record.job();
    if (job.owner().empty()) continue;
    OwnerSnapshot& owner = snapshot.owners[job.owner()];
    owner.running += job.state() == Job::STATE_RUNNING ? 1 : 0;
    owner.pending += job.state() == Job::STATE_PENDING ? 1 : 0;
    owner.run_time += absl::Seconds(entry.record.run_seconds());
  }
  for (const auto* entries : {&unfinished_, &ended_}) {
    for (const Entry& entry : *entries) {
      const Job& job = entry.record.job();
      if (job.state() == Job::STATE_PENDING) {
        snapshot.oldest_wait_start = std::min(
            entry.entered_state,
            snapshot.oldest_wait_start.value_or(absl::InfiniteFuture()));
      } else if (job.attempt() > 0 && job.state() != Job::STATE_SUSPENDED) {
        snapshot.jobs.push_back(
            {job, entry.ranks, entry.evaluation, entry.last_step});
      }
    }
  }
  return snapshot;
}

}  // namespace rankfold
