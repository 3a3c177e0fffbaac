#include "server/backend.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/environment.h"
#include "common/log.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/status.h"
#include "server/cluster/cluster.h"
#include "server/launch/gpus.h"
#include "server/launch/worker_token.h"
#include "server/security/self_signed_certificate.h"

namespace rankfold {
namespace {

GpuSurvey GpusToUse(const ServerOptions& options, bool has_worker) {
  if (options.gpu_slots.value_or(1) == 0) {
    return {.problems = {"--gpu-slots is 0"}};
  }
  GpuSurvey survey = FindGpus();
  if (!has_worker && !survey.usable.empty()) {
    survey = {.problems = {
                  "rankfold-worker-cuda is missing; run `./run build --cuda`"}};
  }
  // Set by the wheel's launcher, which knows PyTorch's flavour.
  if (const std::string why = Variable("RANKFOLD_NO_GPU");
      !why.empty() && !survey.usable.empty()) {
    survey = {.problems = {why}};
  }
  for (const std::string& problem : survey.problems) {
    Log(Level::kWarning, problem);
  }
  for (const Gpu& gpu : survey.usable) {
    Log(Level::kInfo, "using a GPU",
        {{"name", gpu.name}, {"gpu_uuid", gpu.uuid}});
  }
  return survey;
}

std::vector<Capacity> Capacities(const ServerOptions& options,
                                 const GpuSurvey& gpus) {
  // A worker's CUDA context, which its allocator does not count.
  constexpr int64_t kContextBytes = 512 << 20;
  // The rest is for the server, idle workers and the page cache.
  const int64_t memory =
      options.memory_bytes > 0 ? options.memory_bytes : UsableMemory() / 10 * 9;
  std::vector<Capacity> devices = {{"", memory, options.cpu_slots.value_or(1)}};
  for (const Gpu& gpu : gpus.usable) {
    devices.push_back(
        {gpu.uuid,
         std::max<int64_t>(1, gpu.memory_bytes - options.gpu_slots.value_or(1) *
                                                     kContextBytes),
         options.gpu_slots.value_or(1), /*gpu=*/true,
         [uuid = gpu.uuid] { return FreeGpuBytes(uuid); }});
  }
  return devices;
}

JobPlanner::Machine ThisMachine(const std::vector<Capacity>& devices,
                                const GpuSurvey& gpus) {
  const int cores = UsableCores();
  JobPlanner::Machine machine{cores, std::max(1, cores / devices[0].slots),
                              devices[0].bytes};
  for (size_t i = 1; i < devices.size(); ++i) {
    machine.gpu_bytes = std::max(machine.gpu_bytes, devices[i].bytes);
  }
  machine.gpus = static_cast<int>(gpus.usable.size());
  machine.why_no_gpu =
      gpus.problems.empty() ? "it found none" : gpus.problems[0];
  return machine;
}

absl::StatusOr<Backend> OnThisMachine(const ServerOptions& options,
                                      const StateDirectory& state) {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-worker"));
  const auto gpu_program = SiblingProgram("rankfold-worker-cuda");
  const GpuSurvey gpus = GpusToUse(options, gpu_program.ok());
  const std::string address =
      state.handle.SocketAddress("scratch/workers.sock");
  const std::vector<Capacity> devices = Capacities(options, gpus);
  return Backend{address, grpc::InsecureServerCredentials(),
                 MakeLocalLauncher(program, gpu_program.value_or(""), address,
                                   state.scratch),
                 devices, ThisMachine(devices, gpus)};
}

// Kept with the state, so that a server finds what it left before a restart,
// and never touches another's attempts.
absl::StatusOr<std::string> NamePrefix(const StateDirectory& state) {
  const std::filesystem::path path = state.path / "cluster-id";
  absl::StatusOr<std::string> id = ReadFile(path, 64);
  if (absl::IsNotFound(id.status()) || (id.ok() && id->empty())) {
    id = RandomHex(4);
    RETURN_IF_ERROR(WriteFile(path, *id));
    RETURN_IF_ERROR(state.handle.Sync());
  }
  RETURN_IF_ERROR(id.status());
  return absl::StrCat("rankfold-", *id, "-");
}

absl::StatusOr<std::unique_ptr<Cluster>> OpenCluster(
    const ClusterOptions& options, ClusterSettings settings) {
  const size_t colon = options.listen.rfind(':');
  const std::string host = options.listen.substr(0, colon);
  if (settings.address.empty()) {
    settings.address =
        (host == "0.0.0.0" || host == "[::]" ? HostName() : host) +
        options.listen.substr(colon);
  }
  if (options.launcher == "kubernetes") {
    if (settings.program.empty()) settings.program = "rankfold-worker";
    return MakeKubernetes(std::move(settings), options.kubernetes_account,
                          options.kubernetes_template);
  }
  if (settings.program.empty()) {
    ASSIGN_OR_RETURN(settings.program, SiblingProgram("rankfold-worker"));
  }
  return MakeSlurm(std::move(settings), options.slurm_options);
}

absl::StatusOr<Backend> OnACluster(const ServerOptions& options,
                                   const StateDirectory& state) {
  // The cluster decides what fits.
  constexpr int64_t kUnlimited = int64_t{1} << 56;
  constexpr int kUsualSlots = 32;
  const ClusterOptions& flags = options.cluster;
  ASSIGN_OR_RETURN(const SelfSignedCertificate own,
                   SelfSignedCertificate::Make(kCertificateName));
  ASSIGN_OR_RETURN(const std::string prefix, NamePrefix(state));
  ASSIGN_OR_RETURN(auto cluster,
                   OpenCluster(flags, {prefix, flags.address, own.certificate,
                                       flags.program}));
  const int64_t largest =
      options.memory_bytes > 0 ? options.memory_bytes : kUnlimited;
  Backend backend{flags.listen,
                  own.credentials,
                  MakeClusterLauncher(std::move(cluster), prefix),
                  {{"", kUnlimited, options.cpu_slots.value_or(kUsualSlots)}},
                  {.default_threads = 1,
                   .memory_bytes = largest,
                   .why_no_gpu = "on a cluster, it needs --gpu-slots",
                   .cluster = true}};
  if (options.gpu_slots > 0) {
    backend.devices.push_back(
        {"", kUnlimited, *options.gpu_slots, /*gpu=*/true});
    backend.machine.gpu_bytes = largest;
  }
  return backend;
}

}  // namespace

absl::StatusOr<Backend> Backend::Open(const ServerOptions& options,
                                      const StateDirectory& state) {
  return options.cluster.launcher == "local" ? OnThisMachine(options, state)
                                             : OnACluster(options, state);
}

}  // namespace rankfold
