#ifndef RANKFOLD_SERVER_API_READER_QUEUE_H_
#define RANKFOLD_SERVER_API_READER_QUEUE_H_

#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/security/caller.h"

namespace rankfold {

// Files that last for one call, and stay out of the store.
struct CallFiles {
  // Also gets the tokenised data.
  std::filesystem::path directory;
  // By their keys among the inputs, where their values are empty.
  std::map<std::string, std::filesystem::path> paths;
};

// A call that has a spec planned.
struct PlanCall {
  Caller caller;
  std::function<absl::Status()> check_cancelled = absl::OkStatus;
  // See CreateJobRequest.
  bool report_waits = false;
  // Null if the spec is for a job.
  const CallFiles* files = nullptr;

  // Null unless the call has brought that file.
  const std::filesystem::path* Find(const std::string& key) const {
    return files != nullptr && files->paths.contains(key)
               ? &files->paths.at(key)
               : nullptr;
  }
};

// Bounds the cores and the memory that reading users' files takes. Each owner
// has places of their own, and small files have theirs, so that neither waits
// for another's large file. Thread-safe.
class ReaderQueue {
 public:
  // Ends when it is destroyed, which must be before the queue is.
  using Turn = std::shared_ptr<const void>;

  explicit ReaderQueue(int cores) : cores_(cores) {}

  // Two turns with one `key` do not overlap, unless it is empty.
  absl::StatusOr<Turn> Await(const PlanCall& call, bool large,
                             const std::string& key);

 private:
  struct Reader {
    std::string owner, key;
    bool large;
    bool started = false;
  };

  // Why it must wait, or "".
  std::string Obstacle(const Reader& reader) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int cores_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  // In the order of arrival.
  std::list<Reader> readers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_READER_QUEUE_H_
