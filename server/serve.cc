#include "server/serve.h"

#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "common/addresses.h"
#include "common/hashed_file.h"
#include "common/log.h"
#include "common/process.h"
#include "common/status.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "server/api/rpc_metrics.h"
#include "server/api/training_service.h"
#include "server/api/worker_service.h"
#include "server/backend.h"
#include "server/scoring/scoring_pool.h"
#include "server/telemetry/metrics_endpoint.h"

namespace rankfold {
namespace {

struct Listener {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

absl::StatusOr<Listener> Listen(
    const char* flag, const std::string& address,
    const std::shared_ptr<grpc::ServerCredentials>& credentials,
    grpc::Service& service, ServerMetrics& metrics) {
  grpc::ServerBuilder builder;
  // By default a second server would share the port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
  Listener listener;
  builder.AddListeningPort(address, credentials, &listener.port);
  builder.RegisterService(&service);
  std::vector<decltype(MakeRpcMetrics(metrics))> interceptors;
  interceptors.push_back(MakeRpcMetrics(metrics));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  listener.server = builder.BuildAndStart();
  if (listener.server != nullptr) return listener;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", address,
                   "; if the port is in use, choose another ", flag));
}

// Cancels the calls that outlast a deadline, such as stalled uploads.
void Close(Listener& api, Listener& workers) {
  absl::Notification closed;
  // Tokenising does not stop at every point. It has nothing to lose.
  std::thread watchdog([&] {
    if (!closed.WaitForNotificationWithTimeout(absl::Seconds(4))) std::_Exit(0);
  });
  const auto deadline =
      std::chrono::system_clock::now() + std::chrono::seconds(1);
  api.server->Shutdown(deadline);
  workers.server->Shutdown(deadline);
  closed.Notify();
  watchdog.join();
}

absl::Status CheckExposure(const ServerOptions& options) {
  const bool encrypted = !options.tls.certificate.empty();
  const bool authenticated =
      !options.tokens.empty() || !options.tls.client_ca.empty();
  if (IsLocalAddress(options.listen) ? options.insecure && !authenticated
                                     : !(encrypted && authenticated)) {
    const std::string risk = absl::StrCat(
        "anyone who can reach ", options.listen,
        authenticated
            ? " can read its tokens, because it has no TLS"
            : " can use this server, because it has no authentication");
    if (!options.insecure) {
      return absl::InvalidArgumentError(
          risk +
          "; give --tls-cert, --tls-key and --tokens, or allow it with "
          "--insecure");
    }
    Log(Level::kWarning, risk);
  }
  if (options.metrics_listen == "off" ||
      IsLocalAddress(options.metrics_listen) || options.public_metrics) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "anyone who can reach ", options.metrics_listen,
      " can read jobs' ids and figures; allow it with --public-metrics"));
}

// Whether only the user who starts the server gets in.
bool IsSingleUser(const ServerOptions& options) {
  return options.tokens.empty() && options.tls.client_ca.empty() &&
         !options.insecure;
}

// A socket file keeps other users out by its mode instead.
bool NeedsGeneratedToken(const ServerOptions& options) {
  return IsSingleUser(options) && !options.listen.starts_with("unix:");
}

absl::StatusOr<Listener> ListenForClients(
    const ServerOptions& options,
    const std::shared_ptr<grpc::ServerCredentials>& credentials,
    grpc::Service& service, ServerMetrics& metrics) {
  // A chmod would come after a socket file has begun to accept connections.
  std::optional<mode_t> usual;
  if (IsSingleUser(options)) usual = umask(S_IRWXG | S_IRWXO);
  auto listener =
      Listen("--listen", options.listen, credentials, service, metrics);
  if (usual) umask(*usual);
  return listener;
}

absl::Status PublishToken(GeneratedToken& token, int port, DiskSpace& disk) {
  // The home directory may be on the state's disk, and that may be full.
  absl::Status status = disk.WithReserve([&] { return token.Publish(port); });
  if (status.ok()) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      status.message(),
      "; the server keeps its token there, so set HOME to a directory of "
      "yours, or give --tokens"));
}

absl::StatusOr<Authenticator::Options> AuthenticationOptions(
    const ServerOptions& options, const GeneratedToken& token) {
  Authenticator::Options authenticator{
      .certificates = !options.tls.client_ca.empty(),
      .generated = NeedsGeneratedToken(options) ? &token : nullptr,
      .calls_per_second = options.max_rate};
  if (!options.tokens.empty()) {
    ASSIGN_OR_RETURN(authenticator.tokens, TokenFile::Open(options.tokens));
  }
  return authenticator;
}

absl::Status ReportOrReleaseUnknownFiles(const ServerOptions& options,
                                         const StateDirectory& state) {
  if (options.remove_unknown_files) return state.jobs->UnprotectAll();
  ASSIGN_OR_RETURN(const auto files, state.jobs->ProtectedFiles());
  if (files.empty()) return absl::OkStatus();
  int64_t bytes = 0;
  for (const std::string& sha256 : files) {
    bytes += SizeOrZero(state.path / "files" / sha256);
  }
  Log(Level::kWarning,
      "keeping stored files that rankfold.db had no record of, as after "
      "restoring an older one; put the newer rankfold.db back, or start once "
      "with --remove-unknown-files",
      {{"count", std::ssize(files)}, {"bytes", bytes}});
  return absl::OkStatus();
}

int64_t ScoringBytes(const ServerOptions& options) {
  if (options.scoring_bytes > 0) return options.scoring_bytes;
  // A private server has one thing to do, and a cluster's trains elsewhere.
  if (options.is_private) return UsableMemory() / 10 * 9;
  return options.cluster.launcher == "local" ? UsableMemory() / 100 * 8
                                             : UsableMemory() / 2;
}

std::string WithPort(const std::string& address, int port) {
  if (address.starts_with("unix:")) return address;
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

}  // namespace

absl::Status Serve(const ServerOptions& options,
                   const std::function<void()>& wait) {
  RETURN_IF_ERROR(CheckExposure(options));
  ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(options.tls));
  GeneratedToken token;
  ASSIGN_OR_RETURN(Authenticator::Options authentication,
                   AuthenticationOptions(options, token));
  Authenticator authenticator(std::move(authentication));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  ASSIGN_OR_RETURN(
      const StateDirectory state,
      StateDirectory::Open(options.state_directory, options.least_free_bytes));
  RETURN_IF_ERROR(ReportOrReleaseUnknownFiles(options, state));
  ASSIGN_OR_RETURN(
      const DataRoots roots,
      DataRoots::Open(options.data_roots,
                      {options.state_directory, options.tokens, options.tls.key,
                       options.cluster.kubernetes_account}));
  ASSIGN_OR_RETURN(const Backend backend, Backend::Open(options, state));

  ServerMetrics metrics;
  std::atomic<bool> ready = false;
  grpc::HealthCheckServiceInterface* health = nullptr;
  const auto set_ready = [&](bool serving) {
    ready = serving;
    health->SetServingStatus("", serving);
    health->SetServingStatus(v1::TrainingService::service_full_name(), serving);
  };
  SystemClock clock;
  OwnerLimits owners = options.owners;
  owners.has_access = [&](const std::string& owner) {
    return authenticator.HasAccess(owner);
  };
  Cleaner cleaner(state, options.retention);
  DiskQuotas quotas(state, cleaner, options.max_owner_disk_bytes);
  Scheduler scheduler(
      {backend.devices, options.retries, options.max_queue, options.hang,
       options.is_private, set_ready, backend.machine.cluster, owners},
      state, *backend.launcher, metrics, clock);
  // Before any client can call, so that the queue keeps its order.
  RETURN_IF_ERROR(scheduler.Recover());
  Watchers watchers(*state.jobs, scheduler.pending_reasons(),
                    options.max_watchers);

  std::unique_ptr<MetricsEndpoint> endpoint;
  if (options.metrics_listen != "off") {
    const auto snapshot = [&] {
      ServerSnapshot now = scheduler.Snapshot();
      now.watchers = watchers.count();
      now.max_disk_bytes = quotas.limit();
      for (const auto& [owner, bytes] : quotas.Usage()) {
        now.owners[owner].disk_bytes = bytes;
      }
      return now;
    };
    ASSIGN_OR_RETURN(endpoint, MetricsEndpoint::Start(
                                   options.metrics_listen, metrics, snapshot,
                                   [&] { return ready.load(); }));
  }
  ScoringPool scoring(ScoringBytes(options), options.hang);
  JobPlanner planner(state, quotas, roots, scoring, backend.machine);
  WorkerService worker_service(state, scheduler, planner);
  ASSIGN_OR_RETURN(Listener workers,
                   Listen("--worker-listen", backend.listen,
                          backend.credentials, worker_service, metrics));
  TrainingService training_service(
      state, authenticator, planner, scheduler, watchers, quotas, scoring,
      options.max_upload_bytes, options.transfer_timeout);
  ASSIGN_OR_RETURN(Listener api, ListenForClients(options, credentials,
                                                  training_service, metrics));
  if (NeedsGeneratedToken(options)) {
    RETURN_IF_ERROR(PublishToken(token, api.port, *state.disk));
  }
  health = api.server->GetHealthCheckService();
  set_ready(true);
  scheduler.Start();
  cleaner.Start();

  if (endpoint != nullptr) {
    std::cout << "metrics on http://"
              << WithPort(options.metrics_listen, endpoint->port())
              << "/metrics\n";
  }
  std::cout << "listening on " << WithPort(options.listen, api.port) << '\n'
            << std::flush;
  wait();

  Log(Level::kInfo, "shutting down");
  scheduler.Drain(options.drain);
  set_ready(false);
  watchers.Close();
  token.Withdraw();
  Close(api, workers);
  return absl::OkStatus();
}

}  // namespace rankfold
