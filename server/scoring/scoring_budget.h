#ifndef RANKFOLD_SERVER_SCORING_SCORING_BUDGET_H_
#define RANKFOLD_SERVER_SCORING_SCORING_BUDGET_H_

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace rankfold {

// Shares the memory and the processes for scoring among calls. Training takes
// none of either. Thread-safe.
class ScoringBudget {
 public:
  // Ends when it is destroyed, which must be before the budget is.
  using Reservation = std::shared_ptr<const void>;

  explicit ScoringBudget(int64_t bytes) : bytes_(bytes) {}

  int64_t bytes() const { return bytes_; }
  int64_t UnreservedBytes();

  // Waits while other calls have what this one needs, which is at most bytes().
  absl::StatusOr<Reservation> Reserve(
      const std::string& owner, int64_t bytes,
      absl::FunctionRef<absl::Status()> check_cancelled);

 private:
  struct Call {
    std::string owner;
    int64_t bytes;
    bool started = false;
  };

  bool MayStart(const Call& call) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t bytes_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::list<Call> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCORING_SCORING_BUDGET_H_
