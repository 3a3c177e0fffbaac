#ifndef RANKFOLD_SERVER_STORE_CLEANER_H_
#define RANKFOLD_SERVER_STORE_CLEANER_H_

#include <filesystem>
#include <set>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "server/store/state_directory.h"

namespace rankfold {

struct Retention {
  // Since a job ended, or was last downloaded.
  absl::Duration jobs = absl::InfiniteDuration();
  // Since an upload or tokenised data that no job needs was last used.
  absl::Duration files = absl::Hours(7 * 24);
};

// Removes old jobs, and the files that the database records as unreferenced
// and that no call holds. It never removes a file for lack of a record.
class Cleaner {
 public:
  // `state` must outlive this.
  Cleaner(const StateDirectory& state, Retention retention)
      : state_(state), retention_(retention) {}
  ~Cleaner();

  // Cleans on a thread of its own, until this is destroyed.
  void Start() { thread_ = std::thread(&Cleaner::Run, this); }

  // Looks at every job and file once.
  void Sweep();

  // Removes uploads and tokenised data that no job needs and no call is about
  // to use, the oldest first, until `enough` is true. Takes only `among`, if
  // that is given. Thread-safe.
  void MakeRoom(absl::FunctionRef<bool()> enough,
                const std::set<std::string>* among = nullptr);

 private:
  void Run();
  void ExpireJobs();
  void SweepCache();
  // An upload stays until it has been unused for `keep`.
  void RemoveIfUnused(const std::string& sha256, absl::Duration keep);
  void RemovePartialUploads(absl::Duration keep);

  const StateDirectory& state_;
  const Retention retention_;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_STORE_CLEANER_H_
