// Runs one attempt of one job for the server that started it.

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/log/initialize.h"
#include "common/files.h"
#include "common/status.h"
#include "core/train/train.h"
#include "server/launch/worker_token.h"
#include "server/worker/reporter.h"
#include "server/worker/server_link.h"

namespace rankfold {
namespace {

absl::StatusOr<v1::Result> RunJob(const internal::Assignment& assignment,
                                  const std::filesystem::path& scratch,
                                  ServerLink& link, Trainer& trainer) {
  TrainingJob job{.plan = assignment.plan(),
                  .corpus = scratch / "corpus",
                  .output = scratch / "model"};
  RETURN_IF_ERROR(CreateDirectories(job.output));
  RETURN_IF_ERROR(link.ReadInput(assignment.corpus_sha256(), job.corpus));
  for (const auto& [name, sha256] : assignment.pretrained()) {
    job.pretrained[name] = scratch / sha256;
    RETURN_IF_ERROR(link.ReadInput(sha256, job.pretrained[name]));
  }
  Reporter reporter(link);
  ASSIGN_OR_RETURN(v1::Result result, trainer.Run(job, [&](v1::Event event) {
    reporter.Add(std::move(event));
  }));
  for (const auto& entry : std::filesystem::directory_iterator(job.output)) {
    ASSIGN_OR_RETURN(
        (*result.mutable_files())[entry.path().filename().native()],
        link.WriteOutput(entry.path()));
  }
  return result;
}

absl::Status Work(ServerLink& link, const std::filesystem::path& scratch,
                  bool gpu) {
  // Before Claim, so that a broken device takes no job.
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Start(gpu));
  ASSIGN_OR_RETURN(const internal::Assignment assignment, link.Claim());
  return link.Finish(RunJob(assignment, scratch, link, trainer));
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) {
  const char* token = std::getenv(rankfold::kTokenVariable);
  if (argc != 4 || token == nullptr) {
    std::cerr << "rankfold-worker is started by rankfold-server; run that\n";
    return 2;
  }
  // If the server has died already, Claim fails.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  absl::InitializeLog();
  rankfold::ServerLink link(argv[1], token);
  const absl::Status status =
      rankfold::Work(link, argv[2], argv[3] == std::string_view("cuda"));
  if (!status.ok()) {
    std::cerr << "rankfold-worker: " << status.message() << '\n';
  }
  return status.ok() ? 0 : 1;
}
