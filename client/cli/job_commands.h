#ifndef RANKFOLD_CLIENT_CLI_JOB_COMMANDS_H_
#define RANKFOLD_CLIENT_CLI_JOB_COMMANDS_H_

#include "client/cli/command.h"

namespace rankfold {

// The commands about jobs that exist.
class JobCommands : public Command {
 public:
  using Command::Command;

  Outcome Watch();
  Outcome Wait();
  Outcome Get();
  Outcome List();
  Outcome Cancel();
  Outcome Pause();
  Outcome Resume();
  Outcome Extend();
  Outcome Share();
  Outcome Unshare();
  Outcome Delete();
  Outcome Download();
  Outcome Report();

 private:
  absl::StatusOr<v1::Job> Fetch();
  Outcome DownloadCheckpoint(const v1::Job& job, const std::string& name);
  // Asks again until the job has left `state`.
  Outcome PrintAfter(v1::Job::State state, absl::StatusOr<v1::Job> job);
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_JOB_COMMANDS_H_
