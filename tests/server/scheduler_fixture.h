#ifndef RANKFOLD_TESTS_SERVER_SCHEDULER_FIXTURE_H_
#define RANKFOLD_TESTS_SERVER_SCHEDULER_FIXTURE_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/version.h"
#include "server/scheduler/scheduler.h"
#include "tests/server/fakes.h"
#include "tests/support/checks.h"

namespace rankfold {

// A scheduler with a real store and no thread. The test ticks it, and makes the
// workers' calls.
class SchedulerFixture : public testing::Test {
 protected:
  static constexpr absl::Duration kHangTimeout = absl::Seconds(10);

  void SetUp() override { Restart(); }

  // As after a kill, with the current `options_`.
  void Restart() {
    scheduler_.reset();
    scheduler_.emplace(options_, state_, launcher_, metrics_, clock_);
    CHECK_OK(scheduler_->Recover());
  }

  // Twice, since one tick kills a worker and the next reaps it.
  void Tick() {
    scheduler_->Tick();
    scheduler_->Tick();
  }

  void RunFor(absl::Duration time) {
    for (const absl::Time end = clock_.Now() + time; clock_.Now() < end;) {
      clock_.Advance(absl::Milliseconds(100));
      scheduler_->Tick();
    }
  }

  void Submit(JobRecord record) { Must(scheduler_->Submit(std::move(record))); }

  v1::Job::State Apply(JobAction action, const std::string& id) {
    return Must(scheduler_->ApplyAction(action, id, AnyCaller)).state();
  }

  // The oldest running worker that has not asked for a job yet.
  FakeProcess& NextWorker() {
    Tick();
    for (FakeProcess& process : launcher_.processes) {
      if (!process.connected && !process.stopped) return process;
    }
    LOG(FATAL) << "no worker is starting";
  }

  // A worker that gets no job at once gives up, where a real one would wait.
  absl::StatusOr<Scheduler::Assignment> Claim(
      FakeProcess& worker, std::optional<int> replica = std::nullopt) {
    internal::ClaimRequest request;
    request.set_version(kVersion);
    if (replica) request.set_replica(*replica);
    worker.connected = true;
    int polls = 0;
    return scheduler_->Claim(worker.request.token, request,
                             [&] { return ++polls > 1; });
  }

  // Expects the next worker to get this job.
  FakeProcess& Dispatch(const std::string& id) {
    FakeProcess& worker = NextWorker();
    EXPECT_EQ(Must(Claim(worker)).record.job().job_id(), id);
    return worker;
  }

  // Submits a job, and has a worker take its first step.
  FakeProcess& Train(const JobRecord& record) {
    Submit(record);
    FakeProcess& worker = Dispatch(record.job().job_id());
    CHECK_OK(scheduler_->Report(worker.request.token, {StepEvent(1)}));
    return worker;
  }

  v1::File Output(const FakeProcess& worker, const std::string& content) {
    const HeldFile held = Must(state_.files->AddBytes(content));
    CHECK_OK(scheduler_->RetainOutput(worker.request.token, held));
    return held.file;
  }

  void SaveCheckpoint(const FakeProcess& worker, int64_t step) {
    v1::Checkpoint checkpoint;
    checkpoint.set_step(step);
    *checkpoint.mutable_file() = Output(worker, absl::StrCat("step ", step));
    CHECK_OK(scheduler_->CommitCheckpoint(worker.request.token, checkpoint));
  }

  // Returns whether the worker is told to stop.
  bool Heartbeat(const FakeProcess& worker, bool progressed = true) {
    internal::PulseRequest request;
    request.set_phase("step");
    request.set_progressed(progressed);
    return Must(scheduler_->Heartbeat(worker.request.token, request));
  }

  // What a worker does when it has been told to stop.
  void SaveAndExit(const FakeProcess& worker, int64_t step) {
    EXPECT_TRUE(Heartbeat(worker));
    SaveCheckpoint(worker, step);
    CHECK_OK(scheduler_->Finish(
        worker.request.token,
        {AttemptOutcome::kInterrupted, absl::AbortedError("it stopped")}));
    Tick();
  }

  absl::Status Succeed(const FakeProcess& worker) {
    return scheduler_->Succeed(worker.request.token, {}, {});
  }

  void Crash(FakeProcess& worker) {
    worker.exit_status = {"exited with status 1"};
    Tick();
  }

  v1::Job Get(const std::string& id) {
    return Must(state_.jobs->Find(id)).job();
  }
  v1::Job::State StateOf(const std::string& id) { return Get(id).state(); }
  std::string FailureOf(const std::string& id) {
    EXPECT_EQ(StateOf(id), v1::Job::STATE_FAILED);
    return ReasonOf(FromProto(Get(id).error()));
  }
  v1::Waiting WaitOf(const std::string& id) {
    return scheduler_->pending_reasons().Find(id).value_or(v1::Waiting());
  }

  Folder folder_;
  StateDirectory state_ = Must(StateDirectory::Open(folder_.path()));
  FakeClock clock_;
  FakeLauncher launcher_;
  ServerMetrics metrics_;
  bool ready_ = false;
  Scheduler::Options options_{
      .devices = {{.bytes = 100, .slots = 1}},
      .retries = 1,
      .max_queue = 5,
      .hang_timeout = kHangTimeout,
      .fail_fast = false,
      .on_readiness = [this](bool ready) { ready_ = ready; }};
  std::optional<Scheduler> scheduler_;
};

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SERVER_SCHEDULER_FIXTURE_H_
