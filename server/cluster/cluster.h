#ifndef RANKFOLD_SERVER_CLUSTER_CLUSTER_H_
#define RANKFOLD_SERVER_CLUSTER_CLUSTER_H_

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/launch/launcher.h"

namespace rankfold {

// What a cluster says of one attempt.
struct ClusterJob {
  // Why it has not started, or "" if it has.
  std::string waiting;
  std::optional<WorkerExit> exit_status;
  // Whether any of its processes runs, or may yet.
  bool live = true;
  // Whether Remove has anything left to do.
  bool removable = true;
};

// Slurm or Kubernetes. Calls may take many seconds. Not thread-safe.
class Cluster {
 public:
  virtual ~Cluster() = default;

  // This server's attempts, by name.
  virtual absl::StatusOr<std::map<std::string, ClusterJob>> List() = 0;
  // After an error and a List, it may be repeated. InvalidArgument means that
  // the cluster will never accept the request.
  virtual absl::Status Submit(const std::string& name,
                              const LaunchRequest& launch) = 0;
  virtual absl::Status Remove(const std::string& name) = 0;
};

struct ClusterSettings {
  // Starts the name of every attempt, and is the same after a restart.
  std::string prefix;
  // Where workers dial the server, and its certificate there.
  std::string address;
  std::string certificate;
  // As the nodes name it. The GPU's has "-cuda" after it.
  std::string program;

  std::string ProgramFor(const LaunchRequest& launch) const {
    return launch.gpu ? program + "-cuda" : program;
  }
};

// Runs sbatch, squeue and scancel. `options` are for sbatch.
std::unique_ptr<Cluster> MakeSlurm(ClusterSettings settings,
                                   std::vector<std::string> options);

// `account` has a service account's token, ca.crt and namespace. `pod` names a
// PodTemplate there.
absl::StatusOr<std::unique_ptr<Cluster>> MakeKubernetes(
    ClusterSettings settings, const std::filesystem::path& account,
    std::string pod);

// Keeps a cluster in step with the workers that are wanted, from a thread of
// its own. It removes every other attempt, as one of an earlier server.
std::unique_ptr<Launcher> MakeClusterLauncher(std::unique_ptr<Cluster> cluster,
                                              std::string prefix);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_CLUSTER_CLUSTER_H_
