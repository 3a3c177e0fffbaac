#include "server/telemetry/metrics_endpoint.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

class Collector : public prometheus::Collectable {
 public:
  Collector(const ServerMetrics& metrics,
            std::function<FleetSnapshot()> snapshot)
      : metrics_(metrics), snapshot_(std::move(snapshot)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    auto families = metrics_.registry().Collect();
    std::ranges::move(ToMetrics(snapshot_()), std::back_inserter(families));
    return families;
  }

 private:
  const ServerMetrics& metrics_;
  std::function<FleetSnapshot()> snapshot_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const std::string& address, const ServerMetrics& metrics,
    std::function<FleetSnapshot()> snapshot) {
  auto endpoint = std::make_unique<MetricsEndpoint>();
  try {
    // The HTTP server takes only numeric hosts.
    endpoint->exposer_ = std::make_unique<prometheus::Exposer>(
        address.starts_with("localhost:")
            ? "127.0.0.1" + address.substr(address.find(':'))
            : address);
  } catch (const std::exception&) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot serve metrics on ", address,
        "; if the port is in use, choose another --metrics-listen"));
  }
  endpoint->all_ = std::make_shared<Collector>(metrics, std::move(snapshot));
  endpoint->none_ = std::make_shared<prometheus::Registry>();
  endpoint->exposer_->RegisterCollectable(endpoint->all_, "/metrics");
  endpoint->exposer_->RegisterCollectable(endpoint->none_, "/healthz");
  return endpoint;
}

}  // namespace rankfold
