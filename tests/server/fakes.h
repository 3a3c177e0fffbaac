#ifndef RANKFOLD_TESTS_SERVER_FAKES_H_
#define RANKFOLD_TESTS_SERVER_FAKES_H_

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/launch/launcher.h"
#include "server/scheduler/clock.h"
#include "server/store/job_store.h"

// Stand-ins for a test that has one thread.
namespace rankfold {

// Time passes only when a test says so, or when something waits.
class FakeClock : public Clock {
 public:
  absl::Time Now() const override { return now_; }
  void Wait(absl::CondVar&, absl::Mutex&, absl::Duration timeout) override {
    Advance(timeout);
  }
  void Advance(absl::Duration time) { now_ += time; }

 private:
  absl::Time now_ = absl::FromUnixSeconds(1'000'000'000);
};

// What a test sees and controls of a launched worker.
struct FakeProcess {
  LaunchRequest request;
  std::optional<WorkerExit> exit_status;
  bool stopped = false;
  // Whether it outlives Stop, until the test ends it.
  bool lingers = false;
  int64_t memory_bytes = 0;
  std::string waiting;
  // Set by the test, once the worker has asked for a job.
  bool connected = false;
};

class FakeLauncher : public Launcher {
 public:
  absl::StatusOr<std::unique_ptr<Worker>> Launch(
      const LaunchRequest& request) override {
    ++calls;
    if (!failure.ok()) return failure;
    return std::make_unique<Handle>(
        processes.emplace_back(FakeProcess{request}));
  }

  // Every worker so far, oldest first.
  std::deque<FakeProcess> processes;
  absl::Status failure;
  int calls = 0;

 private:
  class Handle : public Worker {
   public:
    explicit Handle(FakeProcess& process) : process_(process) {}
    ~Handle() override { process_.stopped = true; }

    std::optional<WorkerExit> PollExit() override {
      if (!process_.exit_status && process_.stopped && !process_.lingers) {
        process_.exit_status = {"ended on signal 9"};
      }
      return process_.exit_status;
    }
    void Stop() override { process_.stopped = true; }
    int64_t MemoryBytes() const override { return process_.memory_bytes; }
    std::string Waiting() const override { return process_.waiting; }
    std::string Name() const override { return "fake"; }

   private:
    FakeProcess& process_;
  };
};

// A CPU job that needs 10 bytes of memory.
inline JobRecord NewJob(const std::string& id,
                        v1::SchedulingSpec::Priority priority =
                            v1::SchedulingSpec::PRIORITY_NORMAL) {
  JobRecord record;
  record.mutable_job()->set_job_id(id);
  v1::Plan& plan = *record.mutable_job()->mutable_plan();
  plan.set_estimated_memory_bytes(10);
  plan.mutable_spec()->mutable_resources()->set_threads(1);
  plan.mutable_spec()->mutable_scheduling()->set_priority(priority);
  return record;
}

inline v1::JobSpec& SpecOf(JobRecord& record) {
  return *record.mutable_job()->mutable_plan()->mutable_spec();
}

inline v1::Event StepEvent(int64_t step) {
  v1::Event event;
  event.mutable_progress()->set_step(step);
  return event;
}

inline absl::Status AnyCaller(const v1::Job&) { return absl::OkStatus(); }

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SERVER_FAKES_H_
