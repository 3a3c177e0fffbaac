#ifndef RANKFOLD_SERVER_BACKEND_H_
#define RANKFOLD_SERVER_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "server/api/job_planner.h"
#include "server/scheduler/worker_pool.h"
#include "server/serve.h"

namespace rankfold {

// Where jobs run, on this machine or on a cluster, as the flags say.
struct Backend {
  static absl::StatusOr<Backend> Open(const ServerOptions& options,
                                      const StateDirectory& state);

  // Where the server listens for its workers.
  std::string listen;
  std::shared_ptr<grpc::ServerCredentials> credentials;
  std::unique_ptr<Launcher> launcher;
  std::vector<Capacity> devices;
  JobPlanner::Machine machine;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_BACKEND_H_
