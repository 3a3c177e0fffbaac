#include "common/process.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files.h"

namespace rankfold {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

void InheritEnvironment(std::vector<std::string>& environment) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(environment, [&](const std::string& given) {
          return given.starts_with(name);
        })) {
      environment.emplace_back(text);
    }
  }
}

}  // namespace

absl::StatusOr<ChildProcess> ChildProcess::Start(Options options) {
  InheritEnvironment(options.environment);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, options.input.c_str(), O_RDONLY,
                                   0);
  if (!options.log.empty()) {
    posix_spawn_file_actions_addopen(&files, 1, options.log.c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
    posix_spawn_file_actions_adddup2(&files, 1, 2);
  }
  if (options.output) {
    posix_spawn_file_actions_adddup2(&files, *options.output, 1);
    if (options.two_way) posix_spawn_file_actions_adddup2(&files, 1, 0);
  }
  sigset_t unblocked;
  sigemptyset(&unblocked);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &unblocked);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, options.arguments.front().c_str(), &files,
                                &attributes, Pointers(options.arguments).data(),
                                Pointers(options.environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return ChildProcess(pid);
  errno = error;
  return FileError("start", options.arguments.front());
}

ChildProcess::~ChildProcess() {
  if (exit_status_) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

std::optional<std::string> ChildProcess::PollExit() {
  if (exit_status_) return exit_status_;
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended < 0) {
    exit_status_ = "ended";
  } else if (ended > 0 && WIFSIGNALED(status)) {
    exit_status_ = absl::StrCat("ended on signal ", WTERMSIG(status), " (",
                                strsignal(WTERMSIG(status)), ")");
  } else if (ended > 0) {
    succeeded_ = WEXITSTATUS(status) == 0;
    exit_status_ = absl::StrCat("exited with status ", WEXITSTATUS(status));
  }
  return exit_status_;
}

void ChildProcess::Signal(int signal) {
  if (!exit_status_) kill(pid_, signal);
}

absl::StatusOr<std::filesystem::path> SiblingProgram(const std::string& name) {
  std::error_code ignored;
  std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() /
      name;
  if (access(path.c_str(), X_OK) == 0) return path;
  return absl::InternalError(
      absl::StrCat(FileError("run", path).message(),
                   "; keep all of Rankfold's programs in one folder"));
}

int64_t ResidentBytes(pid_t pid) {
  int64_t size = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> size >> resident >>
      shared;
  int64_t bytes = (resident - shared) * sysconf(_SC_PAGESIZE);
  std::ifstream children(
      absl::StrCat("/proc/", pid, "/task/", pid, "/children"));
  for (pid_t child = 0; children >> child;) bytes += ResidentBytes(child);
  return bytes;
}

std::string HostName() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int UsableCores() {
  cpu_set_t set;
  const int64_t cores =
      sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
  return static_cast<int>(
      std::clamp<int64_t>(ReadCgroupLimits().cores, 1, cores));
}

int64_t UsableMemory() {
  return std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                  ReadCgroupLimits().bytes);
}

CgroupLimits ReadCgroupLimits(const std::filesystem::path& root) {
  CgroupLimits limits;
  const auto add = [&](const std::filesystem::path& group) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) {
      limits.cores = std::min(limits.cores, quota / period);
    }
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t bytes = 0; std::ifstream(group / file) >> bytes) {
        limits.bytes = std::min(limits.bytes, bytes);
      }
    }
  };
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // ID:CONTROLLERS:PATH, with no controllers under version 2.
    const std::vector<std::string> parts =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() < 3) continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / parts[1];
    add(group);
    for (const auto& name : std::filesystem::path(parts[2]).relative_path()) {
      add(group /= name);
    }
  }
  return limits;
}

}  // namespace rankfold
