#ifndef RANKFOLD_SERVER_API_WATCHERS_H_
#define RANKFOLD_SERVER_API_WATCHERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/support/server_callback.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/scheduler/pending_reasons.h"
#include "server/store/job_store.h"

namespace rankfold {

// Every WatchJob stream. One thread feeds them all from the stored logs and
// never waits for one, so a stalled watcher costs only its last batch of
// events. Thread-safe. It must outlive the gRPC server.
class Watchers {
 public:
  using Reactor = grpc::ServerWriteReactor<v1::WatchJobResponse>;

  // The references must outlive this.
  Watchers(JobStore& jobs, const PendingReasons& pending_reasons, int limit);
  ~Watchers();

  // `allowed` is asked again now and then. The reactor lives until it is done.
  absl::StatusOr<Reactor*> Add(const v1::WatchJobRequest& request,
                               grpc::CallbackServerContext& context,
                               std::function<absl::Status()> allowed);

  // Sends what is stored, and then ends each stream with UNAVAILABLE, so that
  // its client knows to come back.
  void Close();

  int count() const;

 private:
  class Watch;
  using Part = absl::StatusOr<JobStore::LogPart>;
  // What one round has read, for the watchers that are at the same place.
  using Parts =
      std::map<std::pair<std::string, int64_t>, std::shared_ptr<const Part>>;

  void Run();
  void OnChange(const std::string& job_id, bool deleted);
  void Serve(Watch& watch, Parts& parts);
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !due_.empty();
  }

  JobStore& jobs_;
  const PendingReasons& pending_reasons_;
  const int limit_;
  mutable absl::Mutex mutex_;
  std::multimap<std::string, std::unique_ptr<Watch>> watches_
      ABSL_GUARDED_BY(mutex_);
  std::set<Watch*> due_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_WATCHERS_H_
