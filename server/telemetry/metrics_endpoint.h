#ifndef RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_
#define RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/telemetry/server_metrics.h"
#include "server/telemetry/server_snapshot.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace rankfold {

// Serves /metrics, /healthz and /readyz over HTTP until it is destroyed.
class MetricsEndpoint {
 public:
  // `metrics` must outlive the endpoint. The functions run on its threads.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(
      const std::string& address, const ServerMetrics& metrics,
      std::function<ServerSnapshot()> snapshot, std::function<bool()> ready);

  MetricsEndpoint();
  ~MetricsEndpoint();

  int port() const { return port_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_
