#ifndef RANKFOLD_SERVER_WORKER_VITALS_H_
#define RANKFOLD_SERVER_WORKER_VITALS_H_

#include <chrono>
#include <ctime>
#include <map>

#include "absl/synchronization/mutex.h"
#include "core/train/host.h"
#include "rankfold/internal/worker_service.pb.h"

namespace rankfold {

// Tells work from a hang. A piece of work that ends is progress, and so is a
// wait for the server. So is computing, unless a step or an evaluation's batch
// has taken ten times as long as any before. Thread-safe.
class Vitals {
 public:
  // Call this on the thread that trains.
  Vitals();

  void Enter(Activity activity);
  void SetWaitingForServer(bool waiting);
  // MPI spins meanwhile, which must not pass for computing. The replica that is
  // waited for shows the progress, if there is any.
  void SetWaitingForReplicas(bool waiting);

  // Covers the time since the previous call.
  internal::PulseRequest Take();

 private:
  using Clock = std::chrono::steady_clock;

  clockid_t processor_clock_{};
  absl::Mutex mutex_;
  Activity activity_ ABSL_GUARDED_BY(mutex_) = Activity::kLoading;
  Clock::time_point entered_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  std::map<Activity, Clock::duration> longest_ ABSL_GUARDED_BY(mutex_);
  bool moved_ ABSL_GUARDED_BY(mutex_) = true;
  bool waiting_ ABSL_GUARDED_BY(mutex_) = false;
  bool spinning_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Duration computed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_WORKER_VITALS_H_
