#include "client/cli/interrupts.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "common/status.h"

namespace rankfold {
namespace {

// The destructor's way of waking the thread.
constexpr int kWake = SIGUSR2;

sigset_t Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, kWake);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // A blocked signal arrives even if it is ignored, as nohup ignores SIGHUP.
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  return signals;
}

}  // namespace

Interrupts::Interrupts() {
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  thread_ = std::thread(&Interrupts::Await, this);
}

Interrupts::~Interrupts() {
  pthread_kill(thread_.native_handle(), kWake);
  thread_.join();
}

void Interrupts::Await() {
  const sigset_t signals = Signals();
  int signal = 0;
  sigwait(&signals, &signal);
  if (signal == kWake) return;
  const absl::MutexLock lock(mutex_);
  if (finished_) return;
  if (server_ != nullptr) {
    if (!job_id_.empty()) {
      server_->set_kept(succeeded_ ||
                        (signal != SIGINT && server_->resumable()));
    }
    const bool kept = server_->kept();
    const std::string advice = server_->resumable()
                                   ? "The same command goes on from"
                                   : "`rankfold-server --state-dir` can serve";
    const std::filesystem::path state = server_->state();
    server_.reset();
    std::cerr << (kept
                      ? absl::StrCat("\nStopped. ", advice, " what is kept in ",
                                     state.native(), ".\n")
                      : "\nCancelled.\n");
    std::_Exit(kept ? 128 + signal : kCancelled);
  }
  if (!job_id_.empty()) {
    std::cerr << "\nThe job goes on. Use `rankfold watch " << job_id_
              << "` or `rankfold cancel " << job_id_ << "`.\n";
  }
  std::_Exit(128 + signal);
}

absl::StatusOr<std::string> Interrupts::StartPrivateServer(
    const std::string& key) {
  // Otherwise a closed pipe would end the job and leave its files behind.
  std::signal(SIGPIPE, SIG_IGN);
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(server_, PrivateServer::Start(key));
  return server_->address();
}

std::optional<std::filesystem::path> Interrupts::KeepPrivateState() {
  const absl::MutexLock lock(mutex_);
  if (server_ == nullptr) return std::nullopt;
  server_->set_kept(true);
  return server_->state();
}

void Interrupts::NoteSucceeded() {
  const absl::MutexLock lock(mutex_);
  succeeded_ = true;
}

void Interrupts::NoteFinished() {
  const absl::MutexLock lock(mutex_);
  finished_ = true;
  if (server_ != nullptr) server_->set_kept(false);
}

void Interrupts::ShowPrivateLog() {
  const absl::MutexLock lock(mutex_);
  if (server_ == nullptr) return;
  std::cerr << "The private server's log:\n" << server_->Log();
}

void Interrupts::SetWatchedJob(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  job_id_ = job_id;
}

}  // namespace rankfold
