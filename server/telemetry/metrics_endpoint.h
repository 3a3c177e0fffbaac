#ifndef RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_
#define RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "prometheus/exposer.h"
#include "server/telemetry/fleet_snapshot.h"
#include "server/telemetry/server_metrics.h"

namespace rankfold {

// Serves /metrics and /healthz over HTTP until it is destroyed.
class MetricsEndpoint {
 public:
  // `metrics` must outlive the endpoint. `snapshot` runs on its threads.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(
      const std::string& address, const ServerMetrics& metrics,
      std::function<FleetSnapshot()> snapshot);

  int port() const { return exposer_->GetListeningPorts().front(); }

 private:
  std::shared_ptr<prometheus::Collectable> all_, none_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_TELEMETRY_METRICS_ENDPOINT_H_
