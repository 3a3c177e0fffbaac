#ifndef RANKFOLD_CLIENT_CLI_INTERRUPTS_H_
#define RANKFOLD_CLIENT_CLI_INTERRUPTS_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cli/private_server.h"

namespace rankfold {

// Handles Ctrl-C, SIGTERM and SIGHUP. A job on a shared server goes on, and the
// user is told how to get back to it. A private server is stopped, which is why
// this owns it. Its job can go on later, unless Ctrl-C cancels it before its
// end. Construct before any other thread starts.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();

  // Returns its address. See PrivateServer::Start.
  absl::StatusOr<std::string> StartPrivateServer(const std::string& key);

  // The state directory that will be left, if there is a private server.
  std::optional<std::filesystem::path> KeepPrivateState();

  // The job's model must now outlast any signal.
  void NoteSucceeded();
  // Nothing is left to keep or to stop.
  void NoteFinished();

  // Prints the private server's log, if there is one, before it is removed.
  void ShowPrivateLog();

  void SetWatchedJob(const std::string& job_id);

 private:
  void Await();

  absl::Mutex mutex_;
  std::unique_ptr<PrivateServer> server_ ABSL_GUARDED_BY(mutex_);
  std::string job_id_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  bool succeeded_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_INTERRUPTS_H_
