#include "client/cli/private_server.h"

#include <fcntl.h>

#include <csignal>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/environment.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr char kLog[] = "server.log";
constexpr absl::Duration kPoll = absl::Milliseconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start() {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-server"));

  ASSIGN_OR_RETURN(
      ScratchDirectory directory,
      ScratchDirectory::Create(Variable("TMPDIR", "/tmp"), "rankfold-"));
  const std::filesystem::path root = directory.path();
  ASSIGN_OR_RETURN(Descriptor handle,
                   Descriptor::Open(root, O_RDONLY | O_DIRECTORY));
  auto server =
      std::make_unique<PrivateServer>(std::move(directory), std::move(handle));
  ASSIGN_OR_RETURN(ChildProcess started,
                   ChildProcess::Start(
                       {.arguments = {program, "--listen", server->address(),
                                      "--metrics-listen", "off", "--state-dir",
                                      root / "state", "--private"},
                        .log = root / kLog}));
  ChildProcess& process = server->process_.emplace(std::move(started));
  while (true) {
    const std::optional<std::string> exit_status = process.PollExit();
    const std::string log = server->Log();
    if (exit_status) {
      return absl::InternalError(
          absl::StrCat("the private server ", *exit_status, ":\n", log));
    }
    if (absl::StrContains(log, "listening on ")) return server;
    absl::SleepFor(kPoll);
  }
}

std::string PrivateServer::Log() const {
  return ReadFile(directory_.path() / kLog, 1 << 20).value_or("");
}

PrivateServer::~PrivateServer() {
  if (!process_) return;
  // An orderly stop ends the worker before its directory is removed.
  process_->Signal(SIGTERM);
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  while (!process_->PollExit() && absl::Now() < deadline) absl::SleepFor(kPoll);
}

}  // namespace rankfold
