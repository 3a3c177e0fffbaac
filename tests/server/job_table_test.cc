#include "server/scheduler/job_table.h"

#include <array>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "server/store/state_directory.h"
#include "tests/server/fakes.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using v1::Job;

constexpr Job::State kPending = Job::STATE_PENDING;
constexpr Job::State kRunning = Job::STATE_RUNNING;
constexpr Job::State kSuspending = Job::STATE_SUSPENDING;
constexpr Job::State kSuspended = Job::STATE_SUSPENDED;
constexpr Job::State kCancelling = Job::STATE_CANCELLING;
constexpr Job::State kCancelled = Job::STATE_CANCELLED;
constexpr Job::State kSucceeded = Job::STATE_SUCCEEDED;
constexpr Job::State kFailed = Job::STATE_FAILED;
constexpr Job::State kRefused = Job::STATE_UNSPECIFIED;

AttemptOutcome Outcome(AttemptOutcome::Kind kind,
                       const char* reason = "FAULT") {
  return {kind, Error(absl::StatusCode::kAborted, reason, "a fault")};
}

class JobTableTest : public testing::Test {
 protected:
  // Brings a new job to `state` the way that a real one gets there.
  std::string JobIn(Job::State state) {
    std::string id = absl::StrCat("job-", ++count_);
    Must(table_.Add(NewJob(id)));
    if (state != kPending && state != kSuspended && state != kCancelled) {
      CHECK_OK(table_.Start(id, ""));
    }
    if (state == kSuspending || state == kSuspended) {
      Must(table_.ApplyAction(JobAction::kPause, id, AnyCaller));
    } else if (state == kCancelling || state == kCancelled) {
      Must(table_.ApplyAction(JobAction::kCancel, id, AnyCaller));
    } else if (state == kSucceeded) {
      CHECK_OK(table_.Succeed(id, {}, {}));
    } else if (state == kFailed) {
      CHECK_OK(table_.EndAttempt(id, Outcome(AttemptOutcome::kFailed)));
    }
    CHECK_EQ(Get(id).state(), state);
    return id;
  }

  void Save(const std::string& id, int64_t step) {
    v1::Checkpoint checkpoint;
    checkpoint.set_step(step);
    CHECK_OK(table_.AddCheckpoint(id, checkpoint));
  }

  std::vector<int64_t> SavedSteps(const std::string& id) {
    const JobRecord record = Must(store_.Find(id));
    std::vector<int64_t> steps;
    for (const v1::Checkpoint& saved : record.checkpoints()) {
      steps.push_back(saved.step());
    }
    return steps;
  }

  Job Get(const std::string& id) { return Must(store_.Find(id)).job(); }

  Folder folder_;
  StateDirectory state_ = Must(StateDirectory::Open(folder_.path()));
  JobStore& store_ = *state_.jobs;
  FakeClock clock_;
  ServerMetrics metrics_;
  JobTable table_{store_, metrics_, clock_, /*retries=*/1};
  int count_ = 0;
};

TEST_F(JobTableTest, EveryActionInEveryState) {
  constexpr std::array kActions = {JobAction::kCancel, JobAction::kPause,
                                   JobAction::kResume};
  const std::map<Job::State, std::array<Job::State, 3>> expected = {
      {kPending, {kCancelled, kSuspended, kPending}},
      {kRunning, {kCancelling, kSuspending, kRunning}},
      {kSuspending, {kCancelling, kSuspending, kRunning}},
      {kSuspended, {kCancelled, kSuspended, kPending}},
      {kCancelling, {kCancelling, kRefused, kRefused}},
      {kCancelled, {kCancelled, kRefused, kPending}},
      {kSucceeded, {kRefused, kRefused, kRefused}},
      {kFailed, {kRefused, kRefused, kPending}}};
  ASSERT_EQ(std::ssize(expected), Job::State_MAX);
  for (const auto& [before, after] : expected) {
    for (size_t i = 0; i < kActions.size(); ++i) {
      SCOPED_TRACE(
          absl::StrCat(VerbOf(kActions[i]), " ", Job::State_Name(before)));
      const std::string id = JobIn(before);
      const int64_t events = Must(store_.LastSequence(id));
      const auto job = table_.ApplyAction(kActions[i], id, AnyCaller);
      const bool refused = after[i] == kRefused;
      EXPECT_EQ(job.ok() ? "" : ReasonOf(job.status()),
                refused ? "JOB_ENDED" : "");
      EXPECT_EQ(Get(id).state(), refused ? before : after[i]);
      EXPECT_EQ(Must(store_.LastSequence(id)) - events,
                refused || after[i] == before ? 0 : 1);
    }
  }
}

TEST_F(JobTableTest, RecoveryCompletesWhatWasUnderWay) {
  const std::map<Job::State, Job::State> expected = {
      {kPending, kPending},      {kRunning, kPending},
      {kSuspending, kSuspended}, {kSuspended, kSuspended},
      {kCancelling, kCancelled}, {kCancelled, kCancelled},
      {kSucceeded, kSucceeded},  {kFailed, kFailed}};
  std::map<std::string, Job::State> jobs;
  for (const auto& [before, after] : expected) jobs[JobIn(before)] = after;
  JobTable recovered(store_, metrics_, clock_, /*retries=*/0);
  CHECK_OK(recovered.Recover());
  for (const auto& [id, state] : jobs) EXPECT_EQ(Get(id).state(), state) << id;
  EXPECT_EQ(recovered.unfinished(), 4);
  EXPECT_EQ(recovered.Pending().size(), 2U);
}

TEST_F(JobTableTest, ARefusedCallerOrAFailedWriteChangesNothing) {
  const std::string id = JobIn(kPending);
  EXPECT_THAT(
      table_.ApplyAction(
          JobAction::kCancel, id,
          [](const Job&) { return absl::PermissionDeniedError("not yours"); }),
      FailsWith("not yours"));
  CHECK_OK(Must(Database::Open(folder_.path() / kDatabaseFile))
               .Execute("CREATE TRIGGER broken BEFORE INSERT ON events "
                        "BEGIN SELECT RAISE(ABORT, 'broken'); END"));
  EXPECT_THAT(table_.Start(id, ""), FailsWith("broken"));
  EXPECT_THAT(table_.Add(NewJob("other")), FailsWith("broken"));
  EXPECT_TRUE(table_.IsPending(id));
  EXPECT_EQ(table_.Unfinished(id).job().attempt(), 0);
  EXPECT_EQ(table_.unfinished(), 1);
}

TEST_F(JobTableTest, OnlyLostWorkersSpendRetries) {
  const std::string id = JobIn(kRunning);
  for (const AttemptOutcome& outcome :
       {Outcome(AttemptOutcome::kInterrupted),
        Outcome(AttemptOutcome::kLost, kCaptureFailed),
        Outcome(AttemptOutcome::kLost),
        Outcome(AttemptOutcome::kInterrupted)}) {
    CHECK_OK(table_.EndAttempt(id, outcome));
    ASSERT_EQ(Get(id).state(), kPending);
    CHECK_OK(table_.Start(id, ""));
  }
  EXPECT_TRUE(table_.Unfinished(id).without_graphs());
  EXPECT_EQ(Get(id).lost_workers(), 1);
  CHECK_OK(table_.EndAttempt(id, Outcome(AttemptOutcome::kLost)));
  EXPECT_EQ(Get(id).state(), kFailed);
  EXPECT_THAT(Get(id).error().message(), testing::HasSubstr("no retry left"));
}

TEST_F(JobTableTest, ACancellationWinsOverAFailure) {
  const std::string id = JobIn(kCancelling);
  CHECK_OK(table_.EndAttempt(id, Outcome(AttemptOutcome::kFailed)));
  EXPECT_EQ(Get(id).state(), kCancelled);
  EXPECT_FALSE(Get(id).has_error());
}

TEST_F(JobTableTest, KeepsTwoCheckpointsAndDropsOneThatAWorkerSkipped) {
  const std::string id = JobIn(kRunning);
  for (const int64_t step : {10, 20, 30}) Save(id, step);
  EXPECT_THAT(SavedSteps(id), ElementsAre(30, 20));
  v1::Event resume;
  resume.mutable_resume()->set_step(20);
  CHECK_OK(table_.Report(id, {resume}));
  EXPECT_THAT(SavedSteps(id), ElementsAre(20));
  EXPECT_EQ(Get(id).checkpoint().step(), 20);
}

TEST_F(JobTableTest, AFailedJobKeepsItsCheckpointsAndOneThatSucceededDoesNot) {
  const std::string failed = JobIn(kRunning);
  const std::string succeeded = JobIn(kRunning);
  Save(failed, 1);
  Save(succeeded, 1);
  CHECK_OK(table_.EndAttempt(failed, Outcome(AttemptOutcome::kFailed)));
  CHECK_OK(table_.Succeed(succeeded, {}, {}));
  EXPECT_THAT(SavedSteps(failed), ElementsAre(1));
  EXPECT_THAT(SavedSteps(succeeded), IsEmpty());
}

TEST_F(JobTableTest, ProgressThatNoCheckpointCoversIsForgotten) {
  for (const int64_t reached : {10, 15}) {
    const std::string id = JobIn(kRunning);
    Save(id, 10);
    CHECK_OK(table_.Report(id, {StepEvent(reached)}));
    CHECK_OK(table_.EndAttempt(id, Outcome(AttemptOutcome::kLost)));
    EXPECT_EQ(Get(id).has_progress(), reached == 10);
  }
}

TEST_F(JobTableTest, ADeadlineCountsFromCreationAcrossARestart) {
  JobRecord record = NewJob("a");
  SpecOf(record).mutable_scheduling()->set_deadline_seconds(60);
  Must(table_.Add(record));
  clock_.Advance(absl::Seconds(60));
  JobTable recovered(store_, metrics_, clock_, /*retries=*/0);
  CHECK_OK(recovered.Recover());
  EXPECT_THAT(recovered.PastDeadline(), IsEmpty());
  clock_.Advance(absl::Milliseconds(1));
  EXPECT_THAT(recovered.PastDeadline(), ElementsAre("a"));
}

TEST_F(JobTableTest, AJobUnderWhichTheServerKeepsDyingRunsAloneAndThenFails) {
  Must(table_.Add(NewJob("guilty")));
  Must(table_.Add(NewJob("other")));
  for (int restarts = 0; restarts <= 6; ++restarts) {
    JobTable table(store_, metrics_, clock_, /*retries=*/0);
    CHECK_OK(table.Recover());
    EXPECT_EQ(Must(store_.Find("guilty")).alone(), restarts >= 3);
    if (restarts == 6) break;
    CHECK_OK(table.Start("guilty", ""));
    CHECK_OK(table.Start("other", ""));
    v1::Checkpoint checkpoint;
    checkpoint.set_step(restarts + 1);
    CHECK_OK(table.AddCheckpoint("other", checkpoint));
  }
  EXPECT_EQ(Get("guilty").state(), kFailed);
  EXPECT_EQ(Get("other").state(), kPending);
  EXPECT_FALSE(Must(store_.Find("other")).alone());
}

TEST_F(JobTableTest, OnlyAPausedJobCanBeReplanned) {
  v1::Plan plan;
  plan.mutable_spec()->mutable_resources()->set_replicas(2);
  EXPECT_THAT(table_.Replan(JobIn(kRunning), plan, AnyCaller),
              FailsWith("pause it"));
  const std::string id = JobIn(kSuspended);
  CHECK_OK(table_.Replan(id, plan, AnyCaller));
  EXPECT_EQ(ReplicasOf(Get(id).plan().spec()), 2);
  EXPECT_EQ(ReplicasOf(table_.Unfinished(id).job().plan().spec()), 2);
}

TEST_F(JobTableTest, AnEndedJobsMetricsLastForAMinute) {
  JobIn(kSucceeded);
  clock_.Advance(absl::Seconds(59));
  EXPECT_EQ(table_.Snapshot().jobs.size(), 1U);
  clock_.Advance(absl::Seconds(2));
  EXPECT_THAT(table_.Snapshot().jobs, IsEmpty());
  EXPECT_EQ(table_.Snapshot().jobs_by_state[kSucceeded], 1);
}

TEST_F(JobTableTest, AnIdIsSharedOnlyByTheSameOwnerSpecAndData) {
  JobRecord record = NewJob("a");
  EXPECT_FALSE(Must(FindSameJob(store_, record)).has_value());
  Must(table_.Add(record));
  EXPECT_TRUE(Must(FindSameJob(store_, record)).has_value());
  record.mutable_job()->set_fingerprint("other");
  EXPECT_THAT(FindSameJob(store_, record), FailsWith("another spec"));
  record.mutable_job()->set_owner("other");
  EXPECT_THAT(FindSameJob(store_, record), FailsWith("another owner"));
}

}  // namespace
}  // namespace rankfold
