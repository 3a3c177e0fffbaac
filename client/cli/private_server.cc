#include "client/cli/private_server.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/environment.h"
#include "common/sha256.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr char kLog[] = "server.log";
constexpr absl::Duration kPoll = absl::Milliseconds(5);

// Null if it is another user's, or another command has it.
std::unique_ptr<PrivateServer> InKnownDirectory(
    const std::filesystem::path& path) {
  mkdir(path.c_str(), 0700);
  absl::StatusOr<Descriptor> handle =
      Descriptor::Open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct stat status{};
  if (!handle.ok() || fstat(handle->number(), &status) != 0 ||
      status.st_uid != geteuid() || (status.st_mode & 077) != 0 ||
      flock(handle->number(), LOCK_EX | LOCK_NB) != 0) {
    return nullptr;
  }
  unlink((path / kLog).c_str());
  return std::make_unique<PrivateServer>(ScratchDirectory::Adopt(path),
                                         *std::move(handle), true);
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(
    const std::string& key) {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-server"));
  const std::filesystem::path parent = Variable("TMPDIR", "/tmp");
  std::unique_ptr<PrivateServer> server;
  if (!key.empty()) {
    server = InKnownDirectory(
        parent / ("rankfold-" +
                  Sha256Of(absl::StrCat(geteuid(), " ", key)).substr(0, 16)));
  }
  if (server == nullptr) {
    ASSIGN_OR_RETURN(ScratchDirectory directory,
                     ScratchDirectory::Create(parent, "rankfold-"));
    ASSIGN_OR_RETURN(
        Descriptor handle,
        Descriptor::Open(directory.path(), O_RDONLY | O_DIRECTORY));
    server = std::make_unique<PrivateServer>(std::move(directory),
                                             std::move(handle), false);
  }
  const std::filesystem::path root = server->directory_.path();
  std::error_code ignored;
  server->kept_ = std::filesystem::exists(server->state(), ignored);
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
  if (kept_) directory_.Keep();
  if (!process_) return;
  // An orderly stop ends the worker before its directory is removed.
  process_->Signal(kept_ ? SIGTERM : SIGINT);
  const absl::Time deadline = absl::Now() + absl::Seconds(kept_ ? 30 : 5);
  while (!process_->PollExit() && absl::Now() < deadline) absl::SleepFor(kPoll);
}

}  // namespace rankfold
