#ifndef RANKFOLD_SERVER_SCHEDULER_CLOCK_H_
#define RANKFOLD_SERVER_SCHEDULER_CLOCK_H_

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace rankfold {

// The scheduler's only source of time, so that a test can replace it.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual absl::Time Now() const = 0;

  // Releases `mutex` until `changed` is signalled, or for `timeout`.
  virtual void Wait(absl::CondVar& changed, absl::Mutex& mutex,
                    absl::Duration timeout) = 0;
};

// Thread-safe.
class SystemClock final : public Clock {
 public:
  absl::Time Now() const override { return absl::Now(); }

  void Wait(absl::CondVar& changed, absl::Mutex& mutex,
            absl::Duration timeout) override {
    changed.WaitWithTimeout(&mutex, timeout);
  }
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_CLOCK_H_
