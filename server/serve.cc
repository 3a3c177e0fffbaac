#include "server/serve.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/addresses.h"
#include "common/process.h"
#include "common/status.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "server/api/rpc_metrics.h"
#include "server/api/training_service.h"
#include "server/api/worker_service.h"
#include "server/launch/gpus.h"
#include "server/telemetry/metrics_endpoint.h"

namespace rankfold {
namespace {

struct Listener {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

absl::StatusOr<Listener> Listen(const std::string& address,
                                grpc::Service& service,
                                ServerMetrics& metrics) {
  grpc::ServerBuilder builder;
  // By default a second server would share the port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
  Listener listener;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(),
                           &listener.port);
  builder.RegisterService(&service);
  std::vector<decltype(MakeRpcMetrics(metrics))> interceptors;
  interceptors.push_back(MakeRpcMetrics(metrics));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  listener.server = builder.BuildAndStart();
  if (listener.server != nullptr) return listener;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", address,
                   "; if the port is in use, choose another --listen"));
}

void Close(Listener& listener) {
  listener.server->Shutdown(std::chrono::system_clock::now() +
                            std::chrono::seconds(2));
}

std::string WithPort(const std::string& address, int port) {
  if (address.starts_with("unix:")) return address;
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

GpuSurvey GpusToUse(const ServerOptions& options, bool has_worker) {
  if (options.gpu_slots == 0) return {.problems = {"--gpu-slots is 0"}};
  GpuSurvey survey = FindGpus();
  if (!has_worker && !survey.usable.empty()) {
    survey = {.problems = {
                  "rankfold-worker-cuda is missing; run `./run build --cuda`"}};
  }
  for (const std::string& problem : survey.problems) LOG(WARNING) << problem;
  for (const Gpu& gpu : survey.usable) {
    LOG(INFO) << "using " << gpu.name << ", " << gpu.uuid;
  }
  return survey;
}

JobPlanner::Machine ThisMachine(int slots, const GpuSurvey& gpus) {
  const int cores = UsableCores();
  JobPlanner::Machine machine{cores, std::max(1, cores / slots),
                              UsableMemory()};
  for (const Gpu& gpu : gpus.usable) {
    machine.gpu_bytes = std::max(machine.gpu_bytes, gpu.memory_bytes);
  }
  machine.why_no_gpu =
      gpus.problems.empty() ? "it found none" : gpus.problems[0];
  return machine;
}

}  // namespace

absl::Status Serve(const ServerOptions& options,
                   const std::function<void()>& wait) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-worker"));
  ASSIGN_OR_RETURN(StateDirectory state,
                   StateDirectory::Open(options.state_directory));
  const std::string worker_address =
      state.handle.SocketAddress("scratch/workers.sock");
  const auto gpu_program = SiblingProgram("rankfold-worker-cuda");
  const GpuSurvey gpus = GpusToUse(options, gpu_program.ok());
  const auto launcher = MakeLocalLauncher(program, gpu_program.value_or(""),
                                          worker_address, state.scratch);

  ServerMetrics metrics;
  Listener api;
  const auto set_ready = [&](bool ready) {
    auto& health = *api.server->GetHealthCheckService();
    health.SetServingStatus("", ready);
    health.SetServingStatus(v1::TrainingService::service_full_name(), ready);
  };
  Scheduler scheduler({options.cpu_slots, gpus.usable, options.gpu_slots,
                       options.retries + 1, options.is_private, set_ready},
                      *state.jobs, *launcher, metrics);
  // Before any client can call, so that the queue keeps its order.
  RETURN_IF_ERROR(scheduler.Recover());

  std::unique_ptr<MetricsEndpoint> endpoint;
  if (options.metrics_listen != "off") {
    const auto snapshot = [&] {
      FleetSnapshot fleet = scheduler.Snapshot();
      std::error_code error;
      const auto space = std::filesystem::space(state.path, error);
      if (!error) fleet.free_disk_bytes = space.available;
      return fleet;
    };
    ASSIGN_OR_RETURN(endpoint, MetricsEndpoint::Start(options.metrics_listen,
                                                      metrics, snapshot));
  }
  WorkerService worker_service(state.files, scheduler);
  ASSIGN_OR_RETURN(Listener workers,
                   Listen(worker_address, worker_service, metrics));
  JobPlanner planner(state, ThisMachine(options.cpu_slots, gpus));
  TrainingService training_service(state, planner, scheduler);
  ASSIGN_OR_RETURN(api, Listen(options.listen, training_service, metrics));
  set_ready(true);
  scheduler.Start();

  if (!IsLocalAddress(options.listen)) {
    LOG(WARNING) << "anyone who can reach " << options.listen
                 << " can use this server: it has no TLS or authentication";
  }
  if (endpoint != nullptr) {
    std::cout << "metrics on http://"
              << WithPort(options.metrics_listen, endpoint->port())
              << "/metrics\n";
  }
  std::cout << "listening on " << WithPort(options.listen, api.port) << '\n'
            << std::flush;
  wait();

  training_service.Drain();
  scheduler.Stop();
  set_ready(false);
  Close(api);
  Close(workers);
  // It refers to the service, which is destroyed first.
  api.server.reset();
  return absl::OkStatus();
}

}  // namespace rankfold
