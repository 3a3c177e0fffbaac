#ifndef RANKFOLD_SERVER_LAUNCH_LAUNCHER_H_
#define RANKFOLD_SERVER_LAUNCH_LAUNCHER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace rankfold {

struct WorkerExit {
  enum Cause : uint8_t {
    kFault,
    // The cluster gave its resources to another job.
    kPreempted,
    // The cluster will never run such a job.
    kRefused,
  };
  // Such as "exited with status 1".
  std::string text;
  Cause cause = kFault;
};

// A started worker, with any replicas that start with it. Destroying this ends
// the worker and cleans up after it. No call blocks.
class Worker {
 public:
  virtual ~Worker() = default;

  // Nothing while it runs, or may yet.
  virtual std::optional<WorkerExit> PollExit() = 0;

  // Ends it soon.
  virtual void Stop() = 0;

  // Its resident memory, less mapped files, or 0 if that is not known.
  virtual int64_t MemoryBytes() const { return 0; }

  // Why a cluster has not started it yet.
  virtual std::string Waiting() const { return ""; }

  // For the server's log, such as "process 1234".
  virtual std::string Name() const = 0;
};

struct LaunchRequest {
  // What the worker presents when it dials the server.
  std::string token;
  // For a local worker, the only GPU that it sees.
  std::string gpu_uuid;

  // A cluster's worker starts for one job. The last two are for each replica.
  std::string job_id;
  bool gpu = false;
  int replicas = 1;
  int threads = 1;
  int64_t memory_bytes = 0;
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  // The worker must not outlive this.
  virtual absl::StatusOr<std::unique_ptr<Worker>> Launch(
      const LaunchRequest& request) = 0;
};

// Runs `program`, or `gpu_program`, as a child process, which dies with the
// thread that called Launch. Each worker gets a directory of its own under
// `scratch`.
std::unique_ptr<Launcher> MakeLocalLauncher(std::filesystem::path program,
                                            std::filesystem::path gpu_program,
                                            std::string server_address,
                                            std::filesystem::path scratch);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_LAUNCH_LAUNCHER_H_
