#include "server/worker/reporter.h"

#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/time/clock.h"

namespace rankfold {

void ExitIfDismissed(const absl::Status& status) {
  if (!absl::IsPermissionDenied(status) && !absl::IsUnavailable(status)) return;
  std::cerr << "rankfold-worker: " << status.message() << '\n';
  std::_Exit(1);
}

Reporter::~Reporter() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }
  sender_.join();
}

void Reporter::Add(v1::Event event) {
  const absl::MutexLock lock(mutex_);
  queue_.push_back(std::move(event));
}

void Reporter::Send() {
  // Keeps a request far below gRPC's limit, even for a model of 128 blocks.
  constexpr int kMostEvents = 32;
  while (true) {
    internal::ReportRequest request;
    {
      const absl::MutexLock lock(mutex_,
                                 absl::Condition(this, &Reporter::HasWork));
      if (queue_.empty()) return;
      for (; !queue_.empty() && request.events_size() < kMostEvents;
           queue_.pop_front()) {
        *request.add_events() = std::move(queue_.front());
      }
    }
    for (absl::Status status; !(status = link_.Report(request)).ok();) {
      ExitIfDismissed(status);
      std::cerr << "rankfold-worker: " << status.message() << '\n';
      absl::SleepFor(absl::Seconds(5));
    }
  }
}

}  // namespace rankfold
