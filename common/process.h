#ifndef RANKFOLD_COMMON_PROCESS_H_
#define RANKFOLD_COMMON_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace rankfold {

// A child process in its own process group, so that Ctrl-C reaches only its
// parent. Destroying this kills and reaps it. Not thread-safe.
class ChildProcess {
 public:
  struct Options {
    // The program's path comes first. No shell is involved.
    std::vector<std::string> arguments;
    // NAME=value entries, which replace inherited ones.
    std::vector<std::string> environment;
    // If set, standard output and error go to this file.
    std::filesystem::path log;
    std::filesystem::path input = "/dev/null";
    // If set, standard output goes to this descriptor instead.
    std::optional<int> output;
    // Whether standard input comes from that descriptor too.
    bool two_way = false;
  };

  static absl::StatusOr<ChildProcess> Start(Options options);

  ChildProcess(ChildProcess&& other) noexcept
      : pid_(other.pid_),
        exit_status_(std::exchange(other.exit_status_, "moved")) {}
  ~ChildProcess();

  // How the process ended, or nothing while it runs. Never blocks.
  std::optional<std::string> PollExit();

  // Whether PollExit has seen it exit with status 0.
  bool succeeded() const { return succeeded_; }

  void Signal(int signal);

  pid_t pid() const { return pid_; }

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<std::string> exit_status_;
  bool succeeded_ = false;
};

// The executable `name` in the folder of the running program.
absl::StatusOr<std::filesystem::path> SiblingProgram(const std::string& name);

// A process's resident memory, less mapped files, with that of its descendants.
int64_t ResidentBytes(pid_t pid);

std::string HostName();

struct CgroupLimits {
  int64_t cores = std::numeric_limits<int64_t>::max();
  int64_t bytes = std::numeric_limits<int64_t>::max();
};

// The tightest of this process's cgroup and all above it.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

// The cores that this process may use, within its affinity and cgroup quota.
int UsableCores();

// The machine's memory in bytes, or the cgroup's limit if that is less.
int64_t UsableMemory();

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_PROCESS_H_
