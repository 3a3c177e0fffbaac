#include "server/scoring/scoring_budget.h"

#include "common/status.h"

namespace rankfold {

int64_t ScoringBudget::UnreservedBytes() {
  const absl::MutexLock lock(mutex_);
  int64_t left = bytes_;
  for (const Call& call : calls_) left -= call.started ? call.bytes : 0;
  return left;
}

// A small call passes a large one that waits, so that one row is never held up
// by a call that has not started.
bool ScoringBudget::MayStart(const Call& call) const {
  constexpr int kMostCalls = 8;
  constexpr int kMostOfOwner = 4;
  int all = 0;
  int own = 0;
  int64_t reserved = 0;
  for (const Call& other : calls_) {
    if (!other.started) continue;
    ++all;
    own += other.owner == call.owner ? 1 : 0;
    reserved += other.bytes;
  }
  return all < kMostCalls && own < kMostOfOwner &&
         reserved + call.bytes <= bytes_;
}

absl::StatusOr<ScoringBudget::Reservation> ScoringBudget::Reserve(
    const std::string& owner, int64_t bytes,
    absl::FunctionRef<absl::Status()> check_cancelled) {
  // It outlives the lock, because ending it takes that.
  Reservation reservation;
  const absl::MutexLock lock(mutex_);
  const auto call = calls_.insert(calls_.end(), {owner, bytes});
  reservation = Reservation(this, [this, call](const void*) {
    const absl::MutexLock ending(mutex_);
    calls_.erase(call);
    changed_.SignalAll();
  });
  while (!MayStart(*call)) {
    RETURN_IF_ERROR(check_cancelled());
    changed_.WaitWithTimeout(&mutex_, absl::Milliseconds(200));
  }
  call->started = true;
  return reservation;
}

}  // namespace rankfold
