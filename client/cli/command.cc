#include "client/cli/command.h"

#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/format.h"
#include "common/addresses.h"
#include "common/environment.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

bool OnTerminal() {
  return isatty(STDERR_FILENO) != 0 && Variable("TERM") != "dumb";
}

}  // namespace

ExitCode ExitCodeOf(const v1::Job& job) {
  if (job.state() == v1::Job::STATE_CANCELLED) return kCancelled;
  if (job.state() != v1::Job::STATE_SUCCEEDED) return kFailed;
  return job.result().target_met() ? kDone : kTargetMissed;
}

ExitCode ExitCodeOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kUnavailable:
      return kUnreachable;
    case absl::StatusCode::kResourceExhausted:
      // This machine's own disk is no reason to try the server again.
      return IsDiskFull(error) ? kFailed : kUnreachable;
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return kNotPermitted;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return kBadInput;
    default:
      return kFailed;
  }
}

absl::Status Command::Connect(bool may_be_private) {
  if (client_ != nullptr) return absl::OkStatus();
  Client::Options options{arguments_.server,
                          absl::Seconds(arguments_.retry_seconds)};
  options.notify_download = [this](const std::string& line) { Say(line); };
  Credentials credentials;
  if (options.address.empty() && may_be_private) {
    ASSIGN_OR_RETURN(options.address,
                     interrupts_.StartPrivateServer(private_key_));
    // If it goes away, nothing will start it again.
    options.retry_timeout = absl::Seconds(1);
  } else if (IsAddress(options.address)) {
    options.notify = options.notify_download;
    credentials = arguments_.credentials;
  } else {
    return Error(
        absl::StatusCode::kInvalidArgument, "INVALID_SERVER",
        absl::StrCat(options.address.empty()
                         ? "this command needs a server"
                         : Quote(options.address) + " is no address",
                     "; pass --server HOST:PORT, or set RANKFOLD_SERVER"));
  }
  ASSIGN_OR_RETURN(Channel channel,
                   Channel::Open(options.address, credentials));
  client_ = std::make_unique<Client>(std::move(options), std::move(channel));
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> Command::Follow(const v1::Job& job) {
  interrupts_.SetWatchedJob(job.job_id());
  const bool live = OnTerminal() && Trains(job.plan().spec());
  view_ = live ? MakeTerminalView(job.plan()) : MakePlainView();
  std::string said;
  const auto show_wait = [&](const v1::Waiting& waiting) {
    const std::string line = "waiting: " + FormatWaiting(waiting);
    if (std::exchange(said, line) != line &&
        waiting.cause() != v1::Waiting::CAUSE_STARTING) {
      Say(line);
    }
  };
  auto ended = client_->Watch(
      job.job_id(), arguments_.after,
      [&](const v1::Event& event) {
        if (event.state_change().state() == v1::Job::STATE_SUCCEEDED &&
            !arguments_.out.empty()) {
          interrupts_.NoteSucceeded();
        }
        view_->Show(event);
      },
      show_wait);
  if (live) std::cerr << '\n';
  view_ = MakePlainView();
  return ended;
}

std::filesystem::path Command::SpecFolder() const {
  // A spec that comes through a pipe has no folder of its own.
  const bool piped = arguments_.spec.starts_with("/dev/fd/") ||
                     arguments_.spec == "/dev/stdin";
  return piped ? "" : std::filesystem::path(arguments_.spec).parent_path();
}

absl::Status Command::CheckModelIsKept() const {
  if (std::error_code ignored;
      !std::filesystem::equivalent(arguments_.model, arguments_.out, ignored)) {
    return absl::OkStatus();
  }
  return Error(
      absl::StatusCode::kInvalidArgument, "INVALID_OUTPUT",
      absl::StrCat(arguments_.command,
                   " would replace the model itself; choose another --out"));
}

void Command::PrintJobHeader(const v1::Job& job) {
  std::cerr << "Job    " << job.job_id() << '\n' << FormatData(job.plan());
}

ExitCode Command::Print(const google::protobuf::Message& message,
                        const std::string& text) const {
  std::cout << (arguments_.json ? ToJson(message) + "\n" : text) << std::flush;
  return kDone;
}

}  // namespace rankfold
