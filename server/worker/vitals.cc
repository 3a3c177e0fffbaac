#include "server/worker/vitals.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <utility>

namespace rankfold {

Vitals::Vitals() { pthread_getcpuclockid(pthread_self(), &processor_clock_); }

void Vitals::Enter(Activity activity) {
  const Clock::time_point now = Clock::now();
  const absl::MutexLock lock(mutex_);
  if (activity_ == Activity::kStep || activity_ == Activity::kEvaluation) {
    longest_[activity_] = std::max(longest_[activity_], now - entered_);
  }
  activity_ = activity;
  entered_ = now;
  moved_ = true;
}

void Vitals::SetWaitingForServer(bool waiting) {
  const absl::MutexLock lock(mutex_);
  waiting_ = waiting;
  moved_ = true;
}

void Vitals::SetWaitingForReplicas(bool waiting) {
  const absl::MutexLock lock(mutex_);
  spinning_ = waiting;
}

internal::PulseRequest Vitals::Take() {
  // In the order of Activity.
  constexpr std::array kNames = {"loading", "step", "evaluation",
                                 "factorisation", "saving"};
  timespec time{};
  clock_gettime(processor_clock_, &time);
  const absl::Duration computed = absl::DurationFromTimespec(time);
  const absl::MutexLock lock(mutex_);
  // A thread that only wakes to poll takes less.
  const bool computing =
      computed - std::exchange(computed_, computed) > absl::Milliseconds(2);
  const auto longest = longest_.find(activity_);
  const bool overdue = longest != longest_.end() &&
                       Clock::now() - entered_ > 10 * longest->second;
  internal::PulseRequest pulse;
  pulse.set_phase(kNames[static_cast<size_t>(activity_)]);
  pulse.set_progressed(std::exchange(moved_, false) || waiting_ ||
                       (computing && !overdue && !spinning_));
  return pulse;
}

}  // namespace rankfold
