#ifndef RANKFOLD_CLIENT_CLI_SWEEP_COMMAND_H_
#define RANKFOLD_CLIENT_CLI_SWEEP_COMMAND_H_

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/trials.h"

namespace rankfold {

// `rankfold sweep`. A job's id follows from its spec and data, so the server
// has all that a repeated command needs.
class SweepCommand : public Command {
 public:
  using Command::Command;

  Outcome Run();

 private:
  absl::Status ReadTrials();
  absl::Status PlanTrials();
  absl::Status FindEarlierJobs();
  absl::Status CheckOut() const;
  absl::Status CancelOtherJobs();
  absl::Status RunTrials();
  absl::Status Save();

  // With `create`, takes the first unused id. Otherwise it finds the latest job
  // that the trial has had, if any.
  absl::Status Attach(Trial& trial, bool create);
  absl::Status Refresh(Trial& trial);
  std::string SettingsOf(const Trial& trial) const;

  std::vector<std::string> keys_;
  std::vector<Trial> trials_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_SWEEP_COMMAND_H_
