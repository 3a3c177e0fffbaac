#ifndef RANKFOLD_SERVER_WORKER_SERVER_HOST_H_
#define RANKFOLD_SERVER_WORKER_SERVER_HOST_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/notification.h"
#include "core/train/host.h"
#include "server/worker/reporter.h"
#include "server/worker/server_link.h"
#include "server/worker/vitals.h"

namespace rankfold {

// Joins training to the server, for the length of one attempt. SIGTERM and
// SIGINT then ask for a stop at a checkpoint, as the server can.
class ServerHost : public Host {
 public:
  // Call this on the thread that trains. `link` must outlive it.
  ServerHost(ServerLink& link, bool first_replica);
  ~ServerHost() override;

  void Emit(v1::Event event) override {
    if (first_replica_) reporter_.Add(std::move(event));
  }
  void Enter(Activity activity) override { vitals_.Enter(activity); }
  bool WantsStop() const override;
  absl::Status SaveCheckpoint(int64_t step, Writer write) override;

  // Returns when the server has stored every event.
  void Flush() {
    AwaitServer([&] { reporter_.Flush(); });
  }

  // For a call that may take the server any time, which is not a hang.
  template <typename Call>
  std::invoke_result_t<Call> AwaitServer(const Call& call) {
    vitals_.SetWaitingForServer(true);
    const absl::Cleanup end = [&] { vitals_.SetWaitingForServer(false); };
    return call();
  }

  template <typename Call>
  std::invoke_result_t<Call> AwaitReplicas(const Call& call) {
    vitals_.SetWaitingForReplicas(true);
    const absl::Cleanup end = [&] { vitals_.SetWaitingForReplicas(false); };
    return call();
  }

 private:
  void Beat();

  ServerLink& link_;
  // The others' events would only repeat its own.
  const bool first_replica_;
  Vitals vitals_;
  Reporter reporter_;
  absl::Notification closing_;
  std::thread heart_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_WORKER_SERVER_HOST_H_
