#include "server/telemetry/metrics_endpoint.h"

#include <httplib.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "prometheus/text_serializer.h"

namespace rankfold {
namespace {

using httplib::Request;
using httplib::Response;

// Returns the port, or -1.
int Bind(httplib::Server& server, std::string_view address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(colon + 1), &port)) return -1;
  std::string host(
      absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]"));
  if (host == "localhost") host = "127.0.0.1";
  // By default a second server would share the port in silence.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  if (port == 0) return server.bind_to_any_port(host);
  return server.bind_to_port(host, port) ? port : -1;
}

}  // namespace

MetricsEndpoint::MetricsEndpoint()
    : server_(std::make_unique<httplib::Server>()) {}

MetricsEndpoint::~MetricsEndpoint() {
  server_->stop();
  if (thread_.joinable()) thread_.join();
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const std::string& address, const ServerMetrics& metrics,
    std::function<ServerSnapshot()> snapshot, std::function<bool()> ready) {
  auto endpoint = std::make_unique<MetricsEndpoint>();
  httplib::Server& server = *endpoint->server_;
  // An open connection would hold a thread, and delay the shutdown.
  server.set_keep_alive_max_count(1)
      .set_keep_alive_timeout(2)
      .set_read_timeout(2)
      .set_payload_max_length(1024);
  server.Get("/metrics", [&metrics, snapshot = std::move(snapshot)](
                             const Request&, Response& response) {
    auto families = metrics.registry().Collect();
    std::ranges::move(ToMetrics(snapshot()), std::back_inserter(families));
    response.set_content(prometheus::TextSerializer().Serialize(families),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  server.Get("/healthz", [](const Request&, Response&) {});
  server.Get("/readyz",
             [ready = std::move(ready)](const Request&, Response& response) {
               response.status = ready() ? 200 : 503;
             });
  endpoint->port_ = Bind(server, address);
  if (endpoint->port_ < 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot serve metrics on ", address,
        "; if the port is in use, choose another --metrics-listen"));
  }
  endpoint->thread_ = std::thread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
  return endpoint;
}

}  // namespace rankfold
