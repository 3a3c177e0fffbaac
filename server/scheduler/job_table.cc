#include "server/scheduler/job_table.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/status.h"
#include "common/text.h"
#include "google/protobuf/util/time_util.h"

namespace rankfold {
namespace {

using google::protobuf::util::TimeUtil;
using v1::Job;

constexpr absl::Duration kMetricsGrace = absl::Minutes(1);

bool WaitsFor(const Job& job, const Gpu& gpu) {
  if (job.state() != Job::STATE_PENDING) return false;
  if (!OnGpu(job.plan().spec())) return gpu.uuid.empty();
  return job.plan().estimated_memory_bytes() <= gpu.memory_bytes;
}

v1::Event StateEvent(const Job& job) {
  v1::Event event;
  event.mutable_state_change()->set_state(job.state());
  event.mutable_state_change()->set_reason(job.state_reason());
  return event;
}

}  // namespace

absl::StatusOr<std::optional<Job>> FindSameJob(JobStore& store,
                                               const std::string& job_id,
                                               const std::string& fingerprint) {
  const absl::StatusOr<JobRecord> record = store.Find(job_id);
  if (absl::IsNotFound(record.status())) return std::nullopt;
  RETURN_IF_ERROR(record.status());
  if (record->job().fingerprint() == fingerprint) return record->job();
  return Error(absl::StatusCode::kAlreadyExists, "JOB_ID_TAKEN",
               absl::StrCat("job ", Quote(job_id),
                            " exists with another spec or other data; choose "
                            "another id"));
}

JobTable::Position JobTable::Find(const std::string& job_id) {
  return std::ranges::find_if(unfinished_, [&](const Entry& entry) {
    return entry.record.job().job_id() == job_id;
  });
}

absl::Status JobTable::Move(Position entry, JobRecord record, Job::State state,
                            std::string_view reason) {
  Job& job = *record.mutable_job();
  job.set_state(state);
  job.set_state_reason(reason);
  if (state == Job::STATE_PENDING) job.clear_progress();
  if (IsFinal(state)) *job.mutable_end_time() = TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(store_.Save(record, {StateEvent(job)}));
  LOG(INFO) << "job " << job.job_id() << " is " << ShortName(state)
            << (reason.empty() ? "" : ": ") << reason;
  if (state != entry->record.job().state()) entry->entered_state = absl::Now();
  entry->record = std::move(record);
  if (state == Job::STATE_PENDING) {
    entry->ranks.reset();
    entry->evaluation.reset();
  }
  if (IsFinal(state)) {
    metrics_.CountFinished(MethodName(entry->record.job().plan().spec()),
                           state);
    ForgetOldEndings();
    ended_.splice(ended_.end(), unfinished_, entry);
  }
  return absl::OkStatus();
}

absl::Status JobTable::Recover() {
  ASSIGN_OR_RETURN(const std::vector<JobRecord> records, store_.Unfinished());
  for (const JobRecord& record : records) {
    const auto entry =
        unfinished_.insert(unfinished_.end(), Entry{record, absl::Now()});
    if (record.job().state() == Job::STATE_CANCELLING) {
      RETURN_IF_ERROR(Move(entry, record, Job::STATE_CANCELLED));
    } else if (record.job().state() == Job::STATE_RUNNING) {
      RETURN_IF_ERROR(Move(entry, record, Job::STATE_PENDING,
                           "the server restarted, so the job starts again"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Job> JobTable::Add(JobRecord record) {
  Job& job = *record.mutable_job();
  ASSIGN_OR_RETURN(std::optional<Job> same,
                   FindSameJob(store_, job.job_id(), job.fingerprint()));
  if (same) return *std::move(same);
  job.set_state(Job::STATE_PENDING);
  *job.mutable_create_time() = TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(store_.Save(record, {StateEvent(job)}));
  unfinished_.push_back({record, absl::Now()});
  return job;
}

absl::StatusOr<Job> JobTable::Cancel(const std::string& job_id) {
  ASSIGN_OR_RETURN(const JobRecord record, store_.Find(job_id));
  const Job::State state = record.job().state();
  if (state == Job::STATE_CANCELLING || state == Job::STATE_CANCELLED) {
    return record.job();
  }
  if (IsFinal(state)) {
    return Error(absl::StatusCode::kFailedPrecondition, "JOB_ENDED",
                 absl::StrCat("job ", job_id, " has already ", ShortName(state),
                              ", so there is nothing to cancel"));
  }
  const auto entry = Find(job_id);
  RETURN_IF_ERROR(Move(entry, record,
                       state == Job::STATE_PENDING ? Job::STATE_CANCELLED
                                                   : Job::STATE_CANCELLING));
  return entry->record.job();
}

JobTable::Position JobTable::OldestPending(const Gpu& gpu) {
  return std::ranges::find_if(unfinished_, [&](const Entry& entry) {
    return WaitsFor(entry.record.job(), gpu);
  });
}

void JobTable::FailPending(const Gpu& gpu, const absl::Status& error) {
  while (HasPending(gpu)) {
    const std::string job_id = OldestPending(gpu)->record.job().job_id();
    if (!Fail(job_id, error).ok()) return;
  }
}

absl::StatusOr<JobRecord> JobTable::StartOldest(const Gpu& gpu) {
  const auto entry = OldestPending(gpu);
  const absl::Duration waited = absl::Now() - entry->entered_state;
  JobRecord record = entry->record;
  record.mutable_job()->set_gpu_uuid(gpu.uuid);
  record.mutable_job()->set_attempt(record.job().attempt() + 1);
  *record.mutable_job()->mutable_start_time() = TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(Move(entry, std::move(record), Job::STATE_RUNNING));
  metrics_.ObserveQueueWait(absl::ToDoubleSeconds(waited));
  return entry->record;
}

void JobTable::Explain(Position entry, const std::string& reason) {
  if (entry->record.job().state_reason() == reason) return;
  // The job waits all the same.
  Move(entry, entry->record, Job::STATE_PENDING, reason).IgnoreError();
}

void JobTable::ExplainWait(const Gpu& gpu, const std::string& reason) {
  for (auto entry = unfinished_.begin(); entry != unfinished_.end(); ++entry) {
    if (WaitsFor(entry->record.job(), gpu)) Explain(entry, reason);
  }
}

void JobTable::ExplainMisfits(const std::vector<Gpu>& devices) {
  for (auto entry = unfinished_.begin(); entry != unfinished_.end(); ++entry) {
    const Job& job = entry->record.job();
    if (job.state() == Job::STATE_PENDING &&
        std::ranges::none_of(
            devices, [&](const Gpu& gpu) { return WaitsFor(job, gpu); })) {
      Explain(entry, "the server no longer has a GPU that this job fits");
    }
  }
}

const JobRecord& JobTable::Unfinished(const std::string& job_id) {
  return Find(job_id)->record;
}

absl::Status JobTable::Report(const std::string& job_id,
                              const std::vector<v1::Event>& events) {
  const auto position = Find(job_id);
  Entry entry = *position;
  for (const v1::Event& event : events) {
    if (event.has_progress()) {
      *entry.record.mutable_job()->mutable_progress() = event.progress();
    }
    if (event.has_ranks()) entry.ranks = event.ranks();
    if (event.has_evaluation()) entry.evaluation = event.evaluation();
  }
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

absl::Status JobTable::Succeed(const std::string& job_id,
                               const v1::Result& result,
                               const v1::File& result_file) {
  JobRecord record = Unfinished(job_id);
  *record.mutable_job()->mutable_result() = result;
  *record.mutable_result_file() = result_file;
  return Move(Find(job_id), std::move(record), Job::STATE_SUCCEEDED,
              result.target_met() ? "" : "the size target was missed");
}

absl::Status JobTable::Fail(const std::string& job_id,
                            const absl::Status& error) {
  JobRecord record = Unfinished(job_id);
  const google::rpc::Status proto = ToProto(error);
  *record.mutable_job()->mutable_error() = proto;
  return Move(Find(job_id), std::move(record), Job::STATE_FAILED,
              proto.message());
}

absl::Status JobTable::LoseWorker(const std::string& job_id,
                                  const absl::Status& fault, int max_crashes) {
  const auto entry = Find(job_id);
  JobRecord record = entry->record;
  if (record.job().state() == Job::STATE_CANCELLING) {
    return Move(entry, std::move(record), Job::STATE_CANCELLED);
  }
  const std::string cause(fault.message());
  if (ReasonOf(fault) == kCaptureFailed && !record.without_graphs()) {
    // This can happen only once, so it spends no retry.
    record.set_without_graphs(true);
    RETURN_IF_ERROR(Move(entry, std::move(record), Job::STATE_PENDING,
                         cause + ", so the job starts again without graphs"));
    metrics_.CountCaptures(/*succeeded=*/false, 1);
    return absl::OkStatus();
  }
  record.set_crashes(record.crashes() + 1);
  if (record.crashes() < max_crashes) {
    RETURN_IF_ERROR(Move(entry, std::move(record), Job::STATE_PENDING,
                         cause + ", so the job starts again"));
  } else {
    RETURN_IF_ERROR(Fail(
        job_id,
        Error(
            absl::StatusCode::kAborted, ReasonOf(fault),
            absl::StrCat(
                cause, ", and the job has no retry left; see the server's log",
                absl::StrContains(cause, "signal 9")
                    ? ". Signal 9 often means that the machine ran out of "
                      "memory"
                    : ""))));
  }
  metrics_.CountWorkerRestart(RestartReason::kCrash);
  return absl::OkStatus();
}

void JobTable::ForgetOldEndings() {
  while (!ended_.empty() &&
         absl::Now() - ended_.front().entered_state > kMetricsGrace) {
    ended_.pop_front();
  }
}

FleetSnapshot JobTable::Snapshot() {
  ForgetOldEndings();
  FleetSnapshot snapshot;
  for (int number = 1; number <= Job::State_MAX; ++number) {
    const auto state = static_cast<Job::State>(number);
    if (const auto count = store_.Count(state); count.ok()) {
      snapshot.jobs_by_state[state] = *count;
    }
  }
  for (const auto* entries : {&unfinished_, &ended_}) {
    for (const Entry& entry : *entries) {
      const Job& job = entry.record.job();
      if (job.state() == Job::STATE_PENDING) {
        snapshot.oldest_wait_start = std::min(
            entry.entered_state,
            snapshot.oldest_wait_start.value_or(absl::InfiniteFuture()));
      } else if (job.attempt() > 0) {
        snapshot.jobs.push_back({job, entry.ranks, entry.evaluation});
      }
    }
  }
  return snapshot;
}

}  // namespace rankfold
