#ifndef RANKFOLD_CLIENT_CLI_COMMAND_H_
#define RANKFOLD_CLIENT_CLI_COMMAND_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/cli/interrupts.h"
#include "client/cli/progress_view.h"
#include "client/client.h"
#include "client/model_directory.h"

namespace rankfold {

using Outcome = absl::StatusOr<ExitCode>;

ExitCode ExitCodeOf(const v1::Job& job);
ExitCode ExitCodeOf(const absl::Status& error);

// What every command needs: a server, and somewhere to print.
class Command {
 public:
  // `arguments` must outlive this.
  explicit Command(const Arguments& arguments) : arguments_(arguments) {}

 protected:
  // Only the first call does anything.
  absl::Status Connect(bool may_be_private);
  // Shows progress until the job ends.
  absl::StatusOr<v1::Job> Follow(const v1::Job& job);
  ExitCode Print(const google::protobuf::Message& message,
                 const std::string& text) const;
  ModelDirectory OutDirectory() const {
    return {arguments_.out, arguments_.overwrite};
  }
  // Where the spec's relative names start.
  std::filesystem::path SpecFolder() const;
  // Refuses an --out that is MODEL, which may be the only copy.
  absl::Status CheckModelIsKept() const;
  static void PrintJobHeader(const v1::Job& job);
  void Say(const std::string& line) { view_->Say(line); }

  const Arguments& arguments_;
  // First, so that it blocks the signals before gRPC starts its threads.
  Interrupts interrupts_;
  // See PrivateServer::Start.
  std::string private_key_;
  std::unique_ptr<ProgressView> view_ = MakePlainView();
  std::unique_ptr<Client> client_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_COMMAND_H_
