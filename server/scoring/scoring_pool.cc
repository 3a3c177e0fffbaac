#include "server/scoring/scoring_pool.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "server/launch/worker_token.h"

namespace rankfold {
namespace {

// What a worker takes before it has a model.
constexpr int64_t kIdleBytes = 64 << 20;
constexpr int kAttempts = 3;
constexpr absl::Duration kTick = absl::Milliseconds(100);

// A plan that trains is that of a checkpoint, which no job can read instead.
std::string_view MoreMemory(const v1::Plan& plan) {
  if (Trains(plan.spec())) return "raise the server's --scoring-memory";
  return "run it as a job (with --queue, or as a spec with that `operation`), "
         "or "
         "raise the server's --scoring-memory";
}

int64_t BytesToReserve(const v1::Plan& plan) {
  return kIdleBytes + plan.estimated_memory_bytes();
}

// Adds the lines of `text` to `seen`, and returns those past `sent`.
std::string_view NewLines(std::string_view text, int64_t& seen, int64_t& sent) {
  for (; seen < sent && !text.empty(); ++seen) {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  }
  seen += std::ranges::count(text, '\n');
  sent = std::max(sent, seen);
  return text;
}

absl::Status Lost(ChildProcess& child) {
  // Its socket closes a moment before it can be reaped.
  for (int i = 0; i < 100 && !child.PollExit(); ++i) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  return Error(absl::StatusCode::kAborted, "WORKER_CRASHED",
               absl::StrCat("the scoring worker ",
                            child.PollExit().value_or("broke off")));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScoringPool::Process>> ScoringPool::Start() {
  ASSIGN_OR_RETURN(const auto program, SiblingProgram("rankfold-worker"));
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FileError("run", program);
  }
  MessageSocket socket(ends[0]);
  const MessageSocket theirs(ends[1]);
  ASSIGN_OR_RETURN(ChildProcess child,
                   ChildProcess::Start(
                       {.arguments = {program, kScoringArgument},
                        .environment = {kSpinSetting, "CUDA_VISIBLE_DEVICES="},
                        .output = ends[1],
                        .two_way = true}));
  return std::make_unique<Process>(std::move(socket), std::move(child));
}

void ScoringPool::Prepare() {
  const absl::MutexLock lock(mutex_);
  if (ready_ != nullptr && !ready_->child.PollExit()) return;
  // Take reports a failure.
  ready_ = Start().value_or(nullptr);
}

absl::StatusOr<std::unique_ptr<ScoringPool::Process>> ScoringPool::Take() {
  const absl::MutexLock lock(mutex_);
  std::unique_ptr<Process> ready = std::move(ready_);
  if (ready != nullptr && !ready->child.PollExit()) return ready;
  return Start();
}

absl::Status ScoringPool::CheckMemory(const v1::Plan& plan,
                                      const Process& worker) {
  const int64_t bytes = ResidentBytes(worker.child.pid());
  const v1::ResourceSpec& resources = plan.spec().resources();
  const bool over_own =
      resources.has_max_memory() && bytes - kIdleBytes > resources.max_memory();
  if (!over_own && bytes <= BytesToReserve(plan) + budget_.UnreservedBytes()) {
    return absl::OkStatus();
  }
  return Error(
      absl::StatusCode::kFailedPrecondition, kOutOfMemory,
      absl::StrCat("the scoring worker took ", FormatBytes(bytes),
                   over_own ? ", which is more than resources.max_memory; "
                              "raise that"
                            : absl::StrCat(", which is more than is free for "
                                           "scoring; ",
                                           MoreMemory(plan))));
}

absl::StatusOr<internal::ScoringUpdate> ScoringPool::Attempt(
    const internal::ScoringTask& task, const Client& client, Process& worker,
    int64_t& sent) {
  if (!worker.socket.Send(task)) return Lost(worker.child);
  int64_t seen = 0;
  absl::Time heard = absl::Now();
  absl::Time checked = heard;
  while (true) {
    internal::ScoringUpdate update;
    const MessageSocket::Arrival arrival = worker.socket.Receive(update, kTick);
    if (arrival == MessageSocket::Arrival::kClosed) return Lost(worker.child);
    if (update.has_result() || update.has_error()) return update;
    if (arrival == MessageSocket::Arrival::kMessage) {
      RETURN_IF_ERROR(
          client.write_predictions(NewLines(update.predictions(), seen, sent)));
      heard = absl::Now();
    } else if (absl::Now() - heard > hang_) {
      return Error(absl::StatusCode::kAborted, "WORKER_HUNG",
                   absl::StrCat("the scoring worker made no progress for ",
                                absl::FormatDuration(hang_)));
    }
    if (absl::Now() - checked < kTick) continue;
    checked = absl::Now();
    RETURN_IF_ERROR(client.check_cancelled());
    RETURN_IF_ERROR(CheckMemory(task.plan(), worker));
  }
}

absl::StatusOr<internal::ScoringUpdate> ScoringPool::Run(
    const internal::ScoringTask& task, const Client& client) {
  const int64_t bytes = BytesToReserve(task.plan());
  if (bytes > budget_.bytes()) {
    return Error(
        absl::StatusCode::kFailedPrecondition, "MEMORY_ESTIMATE_EXCEEDS_DEVICE",
        absl::StrCat("this needs about ", FormatBytes(bytes),
                     ", and the server has ", FormatBytes(budget_.bytes()),
                     " for scoring; ", MoreMemory(task.plan())));
  }
  ASSIGN_OR_RETURN(
      const ScoringBudget::Reservation reservation,
      budget_.Reserve(client.owner, bytes, client.check_cancelled));
  int64_t sent = client.skip_lines;
  for (int attempt = 1;; ++attempt) {
    ASSIGN_OR_RETURN(std::unique_ptr<Process> worker, Take());
    absl::StatusOr<internal::ScoringUpdate> last =
        Attempt(task, client, *worker, sent);
    if (last.ok() && last->has_result() &&
        ResidentBytes(worker->child.pid()) <= kIdleBytes) {
      const absl::MutexLock lock(mutex_);
      std::swap(ready_, worker);
    }
    if (!absl::IsAborted(last.status())) return last;
    Log(Level::kWarning, last.status().message(), {{"caller", client.owner}});
    if (attempt < kAttempts) continue;
    return Error(absl::StatusCode::kAborted, ReasonOf(last.status()),
                 absl::StrCat(last.status().message(), ", in the last of ",
                              kAttempts, " tries; see the server's log"));
  }
}

}  // namespace rankfold
