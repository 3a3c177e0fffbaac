#ifndef RANKFOLD_CLIENT_CLI_COMPARE_COMMAND_H_
#define RANKFOLD_CLIENT_CLI_COMPARE_COMMAND_H_

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/format.h"

namespace rankfold {

// `rankfold compare`. It runs one job at a time, so that none slows another.
class CompareCommand : public Command {
 public:
  using Command::Command;

  Outcome Run();

 private:
  struct Entry {
    std::string method;
    v1::JobSpec spec;
    Client::Inputs inputs;
  };

  absl::Status ReadEntries();
  absl::Status PlanEntries();
  // `before` is the job of the latest entry that is no `same_size`.
  absl::StatusOr<v1::Job> RunEntry(const Entry& entry, const v1::Job& before);

  std::vector<Entry> entries_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_COMPARE_COMMAND_H_
