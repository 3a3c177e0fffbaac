#include "server/api/reader_queue.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/errors.h"
#include "common/status.h"

namespace rankfold {
namespace {

// Of each size, for all owners together.
constexpr int kMostReaders = 8;
// Each takes a thread.
constexpr int kMostWaitingOfOwner = 256;

}  // namespace

std::string ReaderQueue::Obstacle(const Reader& reader) const {
  int own = 0;
  int all = 0;
  bool earlier = true;
  for (const Reader& other : readers_) {
    earlier &= &other != &reader;
    if (other.started && !reader.key.empty() && other.key == reader.key) {
      return "the server is reading the same files for another call";
    }
    if (other.large != reader.large) continue;
    all += other.started ? 1 : 0;
    own += other.owner == reader.owner && (other.started || earlier) ? 1 : 0;
  }
  // One owner leaves a core to the others.
  if (own >= (reader.large && cores_ <= 2 && !reader.owner.empty() ? 1 : 2)) {
    return "the server is reading your earlier files";
  }
  return all >= kMostReaders ? "the server is reading other owners' files" : "";
}

absl::StatusOr<ReaderQueue::Turn> ReaderQueue::Await(const PlanCall& call,
                                                     bool large,
                                                     const std::string& key) {
  // It outlives the lock, because ending it takes that.
  Turn turn;
  const absl::MutexLock lock(mutex_);
  if (std::ranges::count(readers_, call.caller.name, &Reader::owner) >=
      kMostWaitingOfOwner) {
    return Error(absl::StatusCode::kResourceExhausted, kRateLimited,
                 "too many of your calls wait for their files to be read; send "
                 "fewer at once");
  }
  const auto reader =
      readers_.insert(readers_.end(), {call.caller.name, key, large});
  turn = Turn(this, [this, reader](const void*) {
    const absl::MutexLock ending(mutex_);
    readers_.erase(reader);
    changed_.SignalAll();
  });
  const absl::Time start = absl::Now();
  for (std::string why = Obstacle(*reader); !why.empty();
       why = Obstacle(*reader)) {
    RETURN_IF_ERROR(call.check_cancelled());
    if (call.report_waits && absl::Now() - start >= absl::Seconds(1)) {
      return Error(absl::StatusCode::kResourceExhausted, kReadersBusy, why);
    }
    changed_.WaitWithTimeout(&mutex_, absl::Milliseconds(200));
  }
  reader->started = true;
  return turn;
}

}  // namespace rankfold
