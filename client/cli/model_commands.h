#ifndef RANKFOLD_CLIENT_CLI_MODEL_COMMANDS_H_
#define RANKFOLD_CLIENT_CLI_MODEL_COMMANDS_H_

#include "client/cli/command.h"

namespace rankfold {

// The commands that use a stored model. None leaves anything on the server.
class ModelCommands : public Command {
 public:
  using Command::Command;

  Outcome Predict();
  Outcome Evaluate();
  Outcome Export();

 private:
  absl::StatusOr<v1::Job> Perform(v1::Operation operation);
  absl::StatusOr<v1::Job> PerformAsJob(const v1::JobSpec& spec);
  absl::Status Deliver(const v1::Job& job);
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_MODEL_COMMANDS_H_
