#ifndef RANKFOLD_SERVER_SCHEDULER_PENDING_REASONS_H_
#define RANKFOLD_SERVER_SCHEDULER_PENDING_REASONS_H_

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Why each pending job waits. It is not stored, so that it is there on a full
// disk, and has its own lock, so that no reader waits for a write. Thread-safe.
class PendingReasons {
 public:
  void Replace(std::map<std::string, v1::Waiting> waits) {
    const absl::MutexLock lock(mutex_);
    std::swap(waits_, waits);
  }

  std::optional<v1::Waiting> Find(const std::string& job_id) const {
    const absl::MutexLock lock(mutex_);
    const auto found = waits_.find(job_id);
    if (found == waits_.end()) return std::nullopt;
    return found->second;
  }

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, v1::Waiting> waits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_PENDING_REASONS_H_
