// Runs one attempt of one job, or any number of scoring tasks, for the server
// that started it.

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/environment.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/log.h"
#include "common/process.h"
#include "common/status.h"
#include "common/version.h"
#include "core/phases/trainer.h"
#include "server/launch/message_socket.h"
#include "server/launch/worker_token.h"
#include "server/worker/attempt.h"
#include "server/worker/mpi_replicas.h"
#include "server/worker/scorer.h"
#include "server/worker/server_host.h"
#include "server/worker/server_link.h"
#include "server/worker/workplace.h"

namespace rankfold {
namespace {

// What a launcher passes: ADDRESS FOLDER cpu|cuda [VARIABLE]. A folder of "-"
// is the machine's temporary one. The variable holds a replica's number.
using Arguments = std::vector<std::string>;

absl::StatusOr<std::optional<int>> ReplicaOf(const Arguments& arguments) {
  if (arguments.size() == 3) return std::nullopt;
  if (int number = 0;
      absl::SimpleAtoi(Variable(arguments[3].c_str()), &number)) {
    return number;
  }
  return absl::InvalidArgumentError(arguments[3] +
                                    " holds no replica's number");
}

absl::StatusOr<v1::Result> Outcome(const internal::Assignment& assignment,
                                   const Arguments& arguments, ServerLink& link,
                                   ServerHost& host, Trainer& trainer) {
  if (arguments[1] != "-") {
    return RunAttempt(assignment, arguments[1], link, host, trainer);
  }
  const std::string given = Variable("TMPDIR");
  absl::StatusOr<v1::Result> outcome = RunAttempt(
      assignment, given.empty() ? "/tmp" : given, link, host, trainer);
  // This disk is not the server's, and another node's may have room.
  if (!IsDiskFull(outcome.status())) return outcome;
  return Error(
      absl::StatusCode::kAborted, "TRANSFER_FAILED",
      absl::StrCat("on ", HostName(), ", ", outcome.status().message()));
}

// Slurm shows each task all of the job's cards on its node.
void ChooseCard() {
  const std::vector<std::string> cards =
      absl::StrSplit(Variable("CUDA_VISIBLE_DEVICES"), ',');
  if (size_t task = 0; absl::SimpleAtoi(Variable("SLURM_LOCALID"), &task) &&
                       task < cards.size()) {
    setenv("CUDA_VISIBLE_DEVICES", cards[task].c_str(), /*overwrite=*/1);
  }
}

// Returns only if the worker gets no job.
absl::Status Work(const Arguments& arguments) {
  if (arguments[2] == "cuda" && arguments.back() == "SLURM_PROCID") {
    ChooseCard();
  }
  ServerLink link(
      arguments[0], Variable(kTokenVariable),
      arguments[0].starts_with("unix:") ? "" : Variable(kCertificateVariable));
  ASSIGN_OR_RETURN(const std::optional<int> replica, ReplicaOf(arguments));
  // Before Claim, so that a broken device takes no job.
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Start(arguments[2] == "cuda"));
  ASSIGN_OR_RETURN(const internal::Assignment assignment, link.Claim(replica));
  if (!assignment.has_replica()) {
    absl::Status failure =
        BecomeReplicas(ReplicasOf(assignment.plan().spec()), arguments);
    link.Finish(failure).IgnoreError();
    return failure;
  }
  ServerHost host(link, assignment.replica() == 0);
  const absl::StatusOr<v1::Result> outcome =
      Outcome(assignment, arguments, link, host, trainer);
  // To leave before the server dismisses it would look like a crash.
  while (outcome.ok() && assignment.replica() > 0) pause();
  host.Flush();
  const absl::Status told =
      host.AwaitServer([&] { return link.Finish(outcome); });
  ExitIfDismissed(told);
  if (!told.ok()) {
    Log(Level::kError, told.message(), {{"job_id", assignment.job_id()}});
  }
  Exit(told.ok() ? 0 : 1);
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string_view("--version")) {
    std::cout << rankfold::kVersion << '\n';
    return 0;
  }
  const bool scores =
      argc == 2 && argv[1] == std::string_view(rankfold::kScoringArgument);
  if (!scores && (argc < 4 || argc > 5 ||
                  rankfold::Variable(rankfold::kTokenVariable).empty())) {
    std::cerr << "rankfold-worker is started by rankfold-server; run that\n";
    return 2;
  }
  // If the server has died already, Claim fails. A scoring worker outlives the
  // thread that started it, and ends with its socket.
  if (!scores) prctl(PR_SET_PDEATHSIG, SIGKILL);
  // When the machine runs out of memory, the kernel should spare the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  rankfold::CaptureLibraryLogs();
  const absl::Status status = scores ? rankfold::ServeScoringTasks()
                                     : rankfold::Work({argv + 1, argv + argc});
  if (status.ok() || absl::IsPermissionDenied(status)) return 0;
  rankfold::Log(rankfold::Level::kError, status.message(),
                {{"source", "rankfold-worker"}});
  return 1;
}
