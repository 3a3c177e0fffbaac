// What the scheduler does when workers, or the store, fail.

#include "tests/server/scheduler_fixture.h"

namespace rankfold {
namespace {

using testing::HasSubstr;
using v1::Job;
using v1::Waiting;

using WorkerFaultsTest = SchedulerFixture;

TEST_F(WorkerFaultsTest, ACrashSpendsARetryAndTheLastFailsOnlyThatJob) {
  FakeProcess& worker = Train(NewJob("a"));
  Submit(NewJob("b"));
  SaveCheckpoint(worker, 5);
  Crash(worker);
  EXPECT_EQ(StateOf("a"), Job::STATE_PENDING);
  EXPECT_THAT(Get("a").state_reason(), HasSubstr("goes on from step 5"));
  EXPECT_EQ(Get("a").lost_workers(), 1);
  Crash(Dispatch("a"));
  EXPECT_EQ(FailureOf("a"), "WORKER_CRASHED");
  Dispatch("b");
}

TEST_F(WorkerFaultsTest, AJobsOwnErrorIsNotRetried) {
  CHECK_OK(scheduler_->Finish(
      Train(NewJob("a")).request.token,
      {AttemptOutcome::kFailed,
       Error(absl::StatusCode::kAborted, "NON_FINITE_LOSS", "at step 1")}));
  Tick();
  EXPECT_EQ(FailureOf("a"), "NON_FINITE_LOSS");
  EXPECT_EQ(Get("a").attempt(), 1);
}

TEST_F(WorkerFaultsTest, ACrashDuringAPauseLeavesTheJobPaused) {
  FakeProcess& worker = Train(NewJob("a"));
  Apply(JobAction::kPause, "a");
  Crash(worker);
  EXPECT_EQ(StateOf("a"), Job::STATE_SUSPENDED);
}

TEST_F(WorkerFaultsTest, OnlyProgressKeepsAWorkerFromCountingAsHung) {
  const FakeProcess& worker = Train(NewJob("a"));
  for (int round = 0; round < 3; ++round) {
    RunFor(kHangTimeout * 0.8);
    Heartbeat(worker);
  }
  RunFor(kHangTimeout * 0.8);
  Heartbeat(worker, /*progressed=*/false);
  EXPECT_FALSE(worker.stopped);
  RunFor(kHangTimeout * 0.3);
  EXPECT_TRUE(worker.stopped);
  EXPECT_THAT(Get("a").state_reason(), HasSubstr("no progress for 10s"));
  Dispatch("a");
  RunFor(kHangTimeout * 1.1);
  EXPECT_EQ(FailureOf("a"), "WORKER_HUNG");
}

TEST_F(WorkerFaultsTest, AJumpOfTheClockIsNoHang) {
  const FakeProcess& worker = Train(NewJob("a"));
  clock_.Advance(absl::Hours(8));
  Tick();
  EXPECT_FALSE(worker.stopped);
}

TEST_F(WorkerFaultsTest, AWorkerThatNeverCallsIsReplacedAtNoCostToTheJob) {
  Submit(NewJob("a"));
  const FakeProcess& silent = NextWorker();
  RunFor(absl::Seconds(119));
  EXPECT_FALSE(silent.stopped) << "a cold start may take this long";
  RunFor(absl::Seconds(2));
  EXPECT_TRUE(silent.stopped);
  Dispatch("a");
  EXPECT_EQ(Get("a").attempt(), 1);
}

TEST_F(WorkerFaultsTest, AStaleWorkerCanChangeNothing) {
  FakeProcess& stale = Train(NewJob("a"));
  stale.lingers = true;
  RunFor(kHangTimeout * 1.1);
  const auto expect_refusals = [&] {
    const std::string& token = stale.request.token;
    const int64_t events = Must(state_.jobs->LastSequence("a"));
    for (const absl::Status& status :
         {Claim(stale).status(), scheduler_->JobOf(token).status(),
          scheduler_->Heartbeat(token, {}).status(),
          scheduler_->ExchangeGroupId(token, "group").status(),
          scheduler_->Report(token, {StepEvent(2)}),
          scheduler_->RetainOutput(token, {}),
          scheduler_->CommitCheckpoint(token, {}), scheduler_->AwaitDisk(token),
          scheduler_->Finish(token,
                             {AttemptOutcome::kFailed, absl::AbortedError("")}),
          Succeed(stale)}) {
      EXPECT_EQ(ReasonOf(status), "STALE_WORKER");
    }
    EXPECT_EQ(Must(state_.jobs->LastSequence("a")), events);
  };
  // While it is being killed, and once another has its job.
  expect_refusals();
  stale.lingers = false;
  const FakeProcess& current = Dispatch("a");
  expect_refusals();
  EXPECT_TRUE(Succeed(current).ok());
}

TEST_F(WorkerFaultsTest, ATokenAdmitsOneWorkerOfTheServersVersion) {
  FakeProcess& worker = Train(NewJob("a"));
  EXPECT_EQ(ReasonOf(Claim(worker).status()), "STALE_WORKER");
  CHECK_OK(Succeed(worker));
  internal::ClaimRequest request;
  request.set_version("0.0.0");
  EXPECT_THAT(scheduler_->Claim(NextWorker().request.token, request,
                                [] { return true; }),
              FailsWith("install the same one"));
}

TEST_F(WorkerFaultsTest, AWorkerCanNameOnlyFilesThatItWrote) {
  const FakeProcess& worker = Train(NewJob("a"));
  v1::Checkpoint checkpoint;
  *checkpoint.mutable_file() = Must(state_.files->AddBytes("other")).file;
  v1::Result result;
  (*result.mutable_files())["model"] = checkpoint.file();
  const std::string& token = worker.request.token;
  EXPECT_THAT(scheduler_->CommitCheckpoint(token, checkpoint),
              FailsWith("not an output"));
  EXPECT_THAT(scheduler_->Succeed(token, result, {}),
              FailsWith("not an output"));
  (*result.mutable_files())["model"] = Output(worker, "own");
  EXPECT_TRUE(scheduler_->Succeed(token, result, {}).ok());
}

TEST_F(WorkerFaultsTest, FailedLaunchesBackOffAndJobsWaitForARepair) {
  launcher_.failure = absl::InternalError("no such program");
  Submit(NewJob("a"));
  RunFor(absl::Seconds(10));
  EXPECT_EQ(launcher_.calls, 7) << "after 0.1, 0.2, ... and 3.2 seconds";
  EXPECT_FALSE(ready_);
  EXPECT_EQ(WaitOf("a").cause(), Waiting::CAUSE_DEVICE);
  EXPECT_THAT(WaitOf("a").message(), HasSubstr("no such program"));
  launcher_.failure = absl::OkStatus();
  RunFor(absl::Seconds(3));
  Dispatch("a");
  Tick();
  EXPECT_TRUE(ready_);
}

TEST_F(WorkerFaultsTest, WithNoOperatorAJobFailsIfWorkersCannotStart) {
  options_.fail_fast = true;
  Restart();
  launcher_.failure = absl::InternalError("no such program");
  Submit(NewJob("a"));
  RunFor(absl::Seconds(1));
  EXPECT_EQ(FailureOf("a"), "WORKER_CRASHED");
}

TEST_F(WorkerFaultsTest, AReservationGrowsIntoFreeMemoryButNotPastALimit) {
  options_.devices[0].slots = 2;
  Restart();
  JobRecord limited = NewJob("limited");
  SpecOf(limited).mutable_resources()->set_max_memory(30);
  FakeProcess& first = Train(limited);
  FakeProcess& second = Train(NewJob("growing"));
  first.memory_bytes = 30;
  second.memory_bytes = 70;
  Tick();
  EXPECT_EQ(scheduler_->Snapshot().devices["cpu"].reserved_bytes, 100);
  second.memory_bytes = 71;
  Tick();
  EXPECT_EQ(FailureOf("growing"), "MEMORY_SHARE_EXCEEDED");
  EXPECT_FALSE(first.stopped);
  first.memory_bytes = 31;
  Tick();
  EXPECT_EQ(FailureOf("limited"), "MEMORY_SHARE_EXCEEDED");
}

TEST_F(WorkerFaultsTest, AJobThatRanOutOfMemoryBesideAnotherRunsAloneOnce) {
  options_.devices[0].slots = 2;
  Restart();
  const auto run_out = [&](const FakeProcess& worker) {
    CHECK_OK(scheduler_->Finish(
        worker.request.token,
        {AttemptOutcome::kFailed,
         Error(absl::StatusCode::kResourceExhausted, kOutOfMemory, "")}));
    Tick();
  };
  const FakeProcess& neighbour = Train(NewJob("neighbour"));
  run_out(Train(NewJob("a")));
  EXPECT_EQ(WaitOf("a").cause(), Waiting::CAUSE_MEMORY);
  CHECK_OK(Succeed(neighbour));
  run_out(Dispatch("a"));
  EXPECT_EQ(FailureOf("a"), kOutOfMemory);
}

TEST_F(WorkerFaultsTest, AJobThatRanOutOfDiskWaitsBeforeItsNextAttempt) {
  const FakeProcess& worker = Train(NewJob("a"));
  SaveCheckpoint(worker, 1);
  CHECK_OK(scheduler_->AwaitDisk(worker.request.token));
  RunFor(absl::Seconds(2));
  EXPECT_EQ(WaitOf("a").cause(), Waiting::CAUSE_DISK);
  RunFor(absl::Seconds(2));
  Dispatch("a");
  EXPECT_EQ(Get("a").lost_workers(), 0);
}

TEST_F(WorkerFaultsTest, ACrashIsRecordedOnceWhenTheStoreWorksAgain) {
  FakeProcess& worker = Train(NewJob("a"));
  Database database = Must(Database::Open(folder_.path() / kDatabaseFile));
  CHECK_OK(
      database.Execute("CREATE TRIGGER broken BEFORE INSERT ON events "
                       "BEGIN SELECT RAISE(ABORT, 'broken'); END"));
  Crash(worker);
  RunFor(absl::Seconds(3));
  EXPECT_EQ(StateOf("a"), Job::STATE_RUNNING);
  EXPECT_EQ(launcher_.calls, 1);
  CHECK_OK(database.Execute("DROP TRIGGER broken"));
  RunFor(absl::Seconds(2));
  Dispatch("a");
  EXPECT_EQ(Get("a").lost_workers(), 1);
}

TEST_F(WorkerFaultsTest, OnlyAClustersFaultSpendsARetryAndARefusalIsFinal) {
  options_.cluster = true;
  Restart();
  Train(NewJob("a")).exit_status = {"was pre-empted", WorkerExit::kPreempted};
  Tick();
  EXPECT_EQ(Get("a").lost_workers(), 0);
  Crash(NextWorker());
  EXPECT_EQ(Get("a").lost_workers(), 1);
  NextWorker().exit_status = {"too large", WorkerExit::kRefused};
  Tick();
  EXPECT_EQ(FailureOf("a"), "CLUSTER_REFUSED");
}

}  // namespace
}  // namespace rankfold
