#ifndef RANKFOLD_SERVER_API_TRANSFERS_H_
#define RANKFOLD_SERVER_API_TRANSFERS_H_

#include <list>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "grpcpp/server_context.h"

namespace rankfold {

// Caps each caller's uploads and downloads, and cancels those that stall,
// because each holds a thread and a chunk. Thread-safe.
class Transfers {
 public:
  explicit Transfers(absl::Duration timeout)
      : timeout_(timeout), watchdog_(&Transfers::CancelStalled, this) {}
  ~Transfers();

  // `work` calls its argument for each chunk.
  using Progress = absl::FunctionRef<void()>;
  absl::Status Run(grpc::ServerContext& context, const std::string& owner,
                   absl::FunctionRef<absl::Status(Progress)> work);

 private:
  struct Transfer {
    grpc::ServerContext* context;
    std::string owner;
    absl::Time last_progress;
  };

  void CancelStalled();

  const absl::Duration timeout_;
  absl::Mutex mutex_;
  std::list<Transfer> open_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stop_;
  std::thread watchdog_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_TRANSFERS_H_
