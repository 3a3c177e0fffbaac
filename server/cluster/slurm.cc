#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/files.h"
#include "common/process.h"
#include "common/status.h"
#include "common/text.h"
#include "server/cluster/cluster.h"
#include "server/launch/worker_token.h"

namespace rankfold {
namespace {

// The only text that a shell reads. All that varies is in the environment.
// NCCL cannot reach a card that Slurm has fenced off, so every task is shown
// all of the job's, and picks its own. A node may share no disk with the
// server, so what srun says of a failure comes back as the job's comment. That
// is public, and gets none of the worker's own log, which is JSON. The trap
// lets the workers outlive the signal on which they save a checkpoint.
constexpr char kScript[] =
    R"sh(--wrap=unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_TRES_BIND
exec 3>&1
trap : TERM
said=$({ trap : TERM
srun --mpi=pmi2 --kill-on-bad-exit=1 --export=ALL \
--cpus-per-task="$SLURM_CPUS_PER_TASK" "$RANKFOLD_WORKER_PROGRAM" \
"$RANKFOLD_WORKER_ADDRESS" - "$RANKFOLD_WORKER_DEVICE" SLURM_PROCID 2>&1 ||
echo "srun failed"; } | { trap '' TERM; tee -a /dev/fd/3; })
case $said in *"srun failed")
scontrol update JobId="$SLURM_JOB_ID" \
Comment="$(printf %s "$said" | grep -v '^{' | head -c 400 | tr '\n|' '  ')"
exit 1
esac)sh";

// What sbatch says of a job that it would never take.
constexpr std::array kRefusals = {
    "Requested node configuration is not available",
    "More processors requested than permitted",
    "Memory specification can not be satisfied",
    "Invalid generic resource",
    "CPU count per node can not be satisfied",
    "nvalid partition",
    "Invalid account",
    "Invalid qos",
    "Invalid feature specification",
    "Requested time limit is invalid",
    "are mutually exclusive",
    "unrecognized option"};

// Returns what a program on PATH printed.
absl::StatusOr<std::string> Output(std::vector<std::string> command,
                                   std::vector<std::string> environment = {}) {
  // In memory, because on a full disk an empty list would read as no jobs.
  const int memory = memfd_create("slurm", MFD_CLOEXEC);
  if (memory < 0) return FileError("run", command[0]);
  const absl::Cleanup release = [memory] { close(memory); };
  const std::string path = absl::StrCat("/proc/self/fd/", memory);
  const std::string program = command[0];
  // These would filter the list, and a job that is not listed counts as gone. A
  // server inside an allocation must not pass its memory on to a new one.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("SQUEUE_") || text.starts_with("SCANCEL_") ||
        text.starts_with("SLURM_MEM_PER_") ||
        text.starts_with("SBATCH_MEM_PER_")) {
      command.insert(command.begin(),
                     absl::StrCat("--unset=", text.substr(0, text.find('='))));
    }
  }
  command.insert(command.begin(), "/usr/bin/env");
  ASSIGN_OR_RETURN(
      ChildProcess child,
      ChildProcess::Start({std::move(command), std::move(environment), path}));
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (!child.PollExit() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(5));
  }
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, 64 << 20));
  if (child.succeeded()) return text;
  return absl::UnavailableError(absl::StrCat(
      program, " ", child.PollExit().value_or("did not answer"), ": ",
      Printable(
          absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{"\n", "; "}}),
          600)));
}

ClusterJob JobOf(std::string_view id, std::string_view state,
                 std::string_view reason, std::string_view comment) {
  const auto is = [&](std::initializer_list<std::string_view> states) {
    return std::ranges::count(states, state) > 0;
  };
  if (is({"COMPLETING"})) return {.removable = false};
  if (is({"RUNNING"})) return {};
  const std::string text =
      absl::StrCat("Slurm job ", id, " is ", state,
                   reason == "None" ? "" : absl::StrCat(" (", reason, ")"));
  // Its turn may not come again for hours, and it would pass for hung.
  if (is({"SUSPENDED"})) {
    return {.exit_status =
                WorkerExit{"stopped: " + text, WorkerExit::kPreempted}};
  }
  const bool preempted = is({"PREEMPTED"});
  // Until the script replaces it, the comment is a job's id, with no space.
  const std::string said =
      absl::StrContains(comment, ' ')
          ? ": " + Printable(absl::StripAsciiWhitespace(comment), 400)
          : "";
  if (preempted || is({"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE",
                       "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"})) {
    return {.exit_status = WorkerExit{absl::StrCat("ended: ", text, said),
                                      preempted ? WorkerExit::kPreempted
                                                : WorkerExit::kFault},
            .live = false,
            .removable = false};
  }
  return {.waiting = text};
}

class Slurm : public Cluster {
 public:
  Slurm(ClusterSettings settings, std::vector<std::string> options)
      : settings_(std::move(settings)), options_(std::move(options)) {}

  absl::StatusOr<std::map<std::string, ClusterJob>> List() override {
    ASSIGN_OR_RETURN(const std::string text,
                     Output({"squeue", "--noheader", "--all", "--states=all",
                             user_, "--format=%j|%i|%T|%k|%r"}));
    std::map<std::string, ClusterJob> jobs;
    listed_.clear();
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      const std::vector<std::string> parts =
          absl::StrSplit(line, absl::MaxSplits('|', 4));
      if (parts.size() < 5 || !line.starts_with(settings_.prefix)) continue;
      jobs[parts[0]] = JobOf(parts[1], parts[2], parts[4], parts[3]);
      listed_.insert(parts[0]);
    }
    return jobs;
  }

  absl::Status Submit(const std::string& name,
                      const LaunchRequest& launch) override {
    // An sbatch that timed out may have got through.
    if (listed_.contains(name)) return absl::OkStatus();
    std::vector<std::string> command = {"sbatch", "--chdir=/",
                                        "--output=/dev/null",
                                        "--comment=" + launch.job_id};
    // Slurm takes only one kind of memory option.
    if (std::ranges::none_of(options_, [](const std::string& option) {
          return option.starts_with("--mem") &&
                 !option.starts_with("--mem-bind");
        })) {
      command.push_back(absl::StrCat(
          "--mem-per-cpu=",
          launch.memory_bytes / launch.threads / (1 << 20) + 1, "M"));
    }
    if (launch.gpu) command.emplace_back("--gpus-per-task=1");
    // The operator may override those above, and not those below.
    command.insert(command.end(), options_.begin(), options_.end());
    command.insert(command.end(),
                   {"--job-name=" + name, "--no-requeue", "--export=ALL",
                    absl::StrCat("--ntasks=", launch.replicas),
                    absl::StrCat("--cpus-per-task=", launch.threads), kScript});
    absl::Status status =
        Output(std::move(command),
               {absl::StrCat(kTokenVariable, "=", launch.token),
                absl::StrCat(kCertificateVariable, "=", settings_.certificate),
                "RANKFOLD_WORKER_PROGRAM=" + settings_.ProgramFor(launch),
                "RANKFOLD_WORKER_ADDRESS=" + settings_.address,
                absl::StrCat("RANKFOLD_WORKER_DEVICE=",
                             launch.gpu ? "cuda" : "cpu"),
                kSpinSetting})
            .status();
    for (const char* refusal : kRefusals) {
      if (absl::StrContains(status.message(), refusal)) {
        return absl::InvalidArgumentError(status.message());
      }
    }
    return status;
  }

  absl::Status Remove(const std::string& name) override {
    return Output({"scancel", user_, "--name=" + name}).status();
  }

 private:
  const ClusterSettings settings_;
  const std::vector<std::string> options_;
  const std::string user_ = absl::StrCat("--user=", geteuid());
  std::set<std::string> listed_;
};

}  // namespace

std::unique_ptr<Cluster> MakeSlurm(ClusterSettings settings,
                                   std::vector<std::string> options) {
  return std::make_unique<Slurm>(std::move(settings), std::move(options));
}

}  // namespace rankfold
