// Which job runs when, and what its owner can do about that.

#include "tests/server/scheduler_fixture.h"

namespace rankfold {
namespace {

using testing::HasSubstr;
using v1::Job;
using v1::Waiting;

constexpr auto kLow = v1::SchedulingSpec::PRIORITY_LOW;
constexpr auto kHigh = v1::SchedulingSpec::PRIORITY_HIGH;

using SchedulerTest = SchedulerFixture;

TEST_F(SchedulerTest, EachJobGetsAFreshWorkerOnceTheSlotIsFree) {
  Submit(NewJob("a"));
  Submit(NewJob("b"));
  EXPECT_EQ(WaitOf("a").cause(), Waiting::CAUSE_STARTING);
  const FakeProcess& first = Dispatch("a");
  Tick();
  EXPECT_EQ(StateOf("a"), Job::STATE_RUNNING);
  EXPECT_EQ(WaitOf("b").cause(), Waiting::CAUSE_SLOT);
  EXPECT_EQ(WaitOf("b").position(), 1);
  EXPECT_EQ(launcher_.calls, 1);

  CHECK_OK(Succeed(first));
  EXPECT_EQ(StateOf("a"), Job::STATE_SUCCEEDED);
  EXPECT_TRUE(first.stopped);
  EXPECT_NE(Dispatch("b").request.token, first.request.token);
}

TEST_F(SchedulerTest, JobsStartByPriorityAndThenByAge) {
  Submit(NewJob("low", kLow));
  Submit(NewJob("older"));
  Submit(NewJob("newer"));
  Submit(NewJob("high", kHigh));
  EXPECT_EQ(WaitOf("low").position(), 4);
  for (const char* id : {"high", "older", "newer", "low"}) {
    CHECK_OK(Succeed(Dispatch(id)));
  }
}

TEST_F(SchedulerTest, AFullQueueRefusesNewJobsButNotARepeatedOne) {
  for (const char* id : {"a", "b", "c", "d", "e"}) Submit(NewJob(id));
  EXPECT_EQ(ReasonOf(scheduler_->Submit(NewJob("f")).status()), kQueueFull);
  EXPECT_TRUE(scheduler_->Submit(NewJob("a")).ok());
  Apply(JobAction::kCancel, "a");
  EXPECT_TRUE(scheduler_->Submit(NewJob("f")).ok());
}

TEST_F(SchedulerTest, AJobThatWaitsForMemoryHoldsUpSmallerOnes) {
  options_.devices[0].slots = 3;
  Restart();
  const FakeProcess& running = Train(NewJob("running"));
  JobRecord large = NewJob("large");
  large.mutable_job()->mutable_plan()->set_estimated_memory_bytes(95);
  Submit(large);
  Submit(NewJob("small"));
  EXPECT_EQ(WaitOf("large").cause(), Waiting::CAUSE_MEMORY);
  EXPECT_EQ(WaitOf("small").cause(), Waiting::CAUSE_QUEUE);
  CHECK_OK(Succeed(running));
  Dispatch("large");
  EXPECT_EQ(scheduler_->Snapshot().devices["cpu"].reserved_bytes, 95);
}

TEST_F(SchedulerTest, APreemptedJobSavesAndGoesOnAheadOfNewerJobs) {
  const FakeProcess& victim = Train(NewJob("victim"));
  Submit(NewJob("equal"));
  EXPECT_FALSE(Heartbeat(victim));
  Submit(NewJob("urgent", kHigh));
  EXPECT_EQ(WaitOf("urgent").cause(), Waiting::CAUSE_PREEMPTION);
  EXPECT_FALSE(victim.stopped) << "it has a step to save";
  SaveAndExit(victim, 7);
  EXPECT_EQ(StateOf("victim"), Job::STATE_PENDING);
  EXPECT_THAT(Get("victim").state_reason(), HasSubstr("by job urgent"));
  EXPECT_EQ(Get("victim").lost_workers(), 0);

  CHECK_OK(Succeed(Dispatch("urgent")));
  const JobRecord resumed = Must(Claim(NextWorker())).record;
  EXPECT_EQ(resumed.job().job_id(), "victim");
  EXPECT_EQ(resumed.job().attempt(), 2);
  EXPECT_EQ(resumed.checkpoints(0).step(), 7);
}

TEST_F(SchedulerTest, AJobWithNothingToSaveIsPreemptedAtOnce) {
  Submit(NewJob("victim", kLow));
  const FakeProcess& victim = Dispatch("victim");
  Submit(NewJob("urgent"));
  EXPECT_TRUE(victim.stopped);
  Dispatch("urgent");
  EXPECT_EQ(Get("victim").lost_workers(), 0);
}

TEST_F(SchedulerTest, APausedJobSavesAndStaysOutOfTheQueueUntilResumed) {
  const FakeProcess& worker = Train(NewJob("a"));
  EXPECT_EQ(Apply(JobAction::kPause, "a"), Job::STATE_SUSPENDING);
  SaveAndExit(worker, 3);
  EXPECT_EQ(StateOf("a"), Job::STATE_SUSPENDED);
  CHECK_OK(Succeed(Train(NewJob("b"))));
  EXPECT_EQ(Apply(JobAction::kResume, "a"), Job::STATE_PENDING);
  EXPECT_EQ(Must(Claim(NextWorker())).record.checkpoints(0).step(), 3);
}

TEST_F(SchedulerTest, AResumeThatOvertakesItsPauseRequeuesTheJob) {
  const FakeProcess& worker = Train(NewJob("a"));
  Apply(JobAction::kPause, "a");
  EXPECT_EQ(Apply(JobAction::kResume, "a"), Job::STATE_RUNNING);
  SaveAndExit(worker, 3);
  EXPECT_EQ(StateOf("a"), Job::STATE_PENDING);
}

TEST_F(SchedulerTest, AJobIsCancelledOnlyOnceItsWorkerIsGone) {
  FakeProcess& worker = Train(NewJob("a"));
  worker.lingers = true;
  Submit(NewJob("b"));
  EXPECT_EQ(Apply(JobAction::kCancel, "a"), Job::STATE_CANCELLING);
  RunFor(absl::Seconds(4));
  EXPECT_FALSE(worker.stopped) << "it has a step to save";
  RunFor(absl::Seconds(2));
  EXPECT_TRUE(worker.stopped);
  RunFor(2 * kHangTimeout);
  EXPECT_EQ(StateOf("a"), Job::STATE_CANCELLING);
  EXPECT_EQ(launcher_.calls, 1);
  worker.lingers = false;
  Dispatch("b");
  EXPECT_EQ(StateOf("a"), Job::STATE_CANCELLED);
}

TEST_F(SchedulerTest, ACancelledJobSavesAndIsResumedFromThere) {
  const FakeProcess& worker = Train(NewJob("a"));
  Apply(JobAction::kCancel, "a");
  SaveAndExit(worker, 3);
  EXPECT_EQ(StateOf("a"), Job::STATE_CANCELLED);
  EXPECT_EQ(Apply(JobAction::kResume, "a"), Job::STATE_PENDING);
  EXPECT_EQ(Must(Claim(NextWorker())).record.checkpoints(0).step(), 3);
}

TEST_F(SchedulerTest, ACancelStandsThoughTheWorkerFinishesMeanwhile) {
  const FakeProcess& worker = Train(NewJob("a"));
  Apply(JobAction::kCancel, "a");
  EXPECT_EQ(ReasonOf(Succeed(worker)), "STALE_WORKER");
  Tick();
  EXPECT_EQ(StateOf("a"), Job::STATE_CANCELLED);
}

TEST_F(SchedulerTest, ADeadlineHoldsWhetherAJobRunsWaitsOrIsPaused) {
  const auto due = [](const char* id) {
    JobRecord record = NewJob(id);
    SpecOf(record).mutable_scheduling()->set_deadline_seconds(5);
    return record;
  };
  const FakeProcess& worker = Train(due("running"));
  Submit(due("pending"));
  Submit(due("paused"));
  Submit(NewJob("patient"));
  Apply(JobAction::kPause, "paused");
  RunFor(absl::Seconds(5));
  EXPECT_FALSE(worker.stopped);
  EXPECT_EQ(StateOf("pending"), Job::STATE_PENDING);
  RunFor(absl::Milliseconds(200));
  SaveAndExit(worker, 3);
  for (const char* id : {"running", "pending", "paused"}) {
    EXPECT_EQ(FailureOf(id), "DEADLINE_EXCEEDED") << id;
  }
  EXPECT_EQ(Get("running").checkpoint().step(), 3);
  Dispatch("patient");
}

TEST_F(SchedulerTest, ADrainLetsJobsSaveUntilItsTimeoutAndStartsNoOther) {
  options_.devices[0].slots = 2;
  Restart();
  const FakeProcess& quick = Train(NewJob("quick"));
  const FakeProcess& slow = Train(NewJob("slow"));
  EXPECT_TRUE(ready_);
  scheduler_->Drain(absl::Seconds(5));
  Tick();
  EXPECT_FALSE(ready_);
  EXPECT_EQ(ReasonOf(scheduler_->Submit(NewJob("c")).status()),
            "SHUTTING_DOWN");
  SaveAndExit(quick, 4);
  EXPECT_EQ(WaitOf("quick").cause(), Waiting::CAUSE_SHUTDOWN);
  RunFor(absl::Seconds(4));
  EXPECT_FALSE(slow.stopped);
  RunFor(absl::Seconds(2));
  EXPECT_EQ(StateOf("slow"), Job::STATE_PENDING);
  EXPECT_EQ(Get("slow").lost_workers(), 0);
  EXPECT_EQ(launcher_.calls, 2);
}

TEST_F(SchedulerTest, ARestartKeepsTheOrderAndTheCheckpointsAndSpendsNoRetry) {
  const FakeProcess& old = Train(NewJob("a"));
  SaveCheckpoint(old, 5);
  Submit(NewJob("b"));
  Restart();
  EXPECT_EQ(ReasonOf(Succeed(old)), "STALE_WORKER");
  FakeProcess& worker = NextWorker();
  const Job job = Must(Claim(worker)).record.job();
  EXPECT_EQ(job.job_id(), "a");
  EXPECT_EQ(job.attempt(), 2);
  EXPECT_EQ(job.checkpoint().step(), 5);
  EXPECT_EQ(job.lost_workers(), 0);
  CHECK_OK(Succeed(worker));
  Dispatch("b");
}

TEST_F(SchedulerTest, OnAClusterAJobIsPendingUntilItsWorkerCalls) {
  options_.cluster = true;
  Restart();
  Tick();
  EXPECT_EQ(launcher_.calls, 0);
  Submit(NewJob("a"));
  FakeProcess& worker = NextWorker();
  EXPECT_EQ(worker.request.job_id, "a");
  worker.waiting = "Resources";
  RunFor(absl::Minutes(3));
  EXPECT_EQ(WaitOf("a").cause(), Waiting::CAUSE_CLUSTER);
  EXPECT_EQ(WaitOf("a").message(), "Resources");
  EXPECT_EQ(Get("a").attempt(), 0);
  Must(Claim(worker));
  EXPECT_EQ(StateOf("a"), Job::STATE_RUNNING);
}

TEST_F(SchedulerTest, CancellingAJobInAClustersQueueWithdrawsIt) {
  options_.cluster = true;
  Restart();
  Submit(NewJob("a"));
  FakeProcess& worker = NextWorker();
  EXPECT_EQ(Apply(JobAction::kCancel, "a"), Job::STATE_CANCELLED);
  EXPECT_TRUE(worker.stopped);
  EXPECT_EQ(ReasonOf(Claim(worker).status()), "STALE_WORKER");
  Tick();
  EXPECT_EQ(scheduler_->Snapshot().devices["cpu"].busy_slots, 0);
}

}  // namespace
}  // namespace rankfold
