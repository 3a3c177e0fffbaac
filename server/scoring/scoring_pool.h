#ifndef RANKFOLD_SERVER_SCORING_SCORING_POOL_H_
#define RANKFOLD_SERVER_SCORING_SCORING_POOL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/process.h"
#include "rankfold/internal/scoring.pb.h"
#include "server/launch/message_socket.h"
#include "server/scoring/scoring_budget.h"

namespace rankfold {

// Runs predictions, evaluations and exports in processes on this machine, apart
// from the scheduler. One stays ready between calls. Thread-safe.
class ScoringPool {
 public:
  struct Client {
    std::string owner;
    // The predictions that it has already.
    int64_t skip_lines = 0;
    // Is asked several times a second whether to go on.
    absl::FunctionRef<absl::Status()> check_cancelled;
    // Gets each line once, even if a worker dies.
    absl::FunctionRef<absl::Status(std::string_view)> write_predictions;
  };

  // A worker that says nothing for `hang` is replaced.
  ScoringPool(int64_t memory_bytes, absl::Duration hang)
      : budget_(memory_bytes), hang_(hang) {}

  // Has a worker start, unless one is ready, while a call's files arrive.
  void Prepare();

  // Returns the update that ends the task.
  absl::StatusOr<internal::ScoringUpdate> Run(const internal::ScoringTask& task,
                                              const Client& client);

 private:
  struct Process {
    MessageSocket socket;
    ChildProcess child;
  };

  static absl::StatusOr<std::unique_ptr<Process>> Start();
  absl::StatusOr<std::unique_ptr<Process>> Take();
  // Aborted if another worker might succeed. `sent` counts the lines that the
  // client has.
  absl::StatusOr<internal::ScoringUpdate> Attempt(
      const internal::ScoringTask& task, const Client& client, Process& worker,
      int64_t& sent);
  absl::Status CheckMemory(const v1::Plan& plan, const Process& worker);

  ScoringBudget budget_;
  const absl::Duration hang_;
  absl::Mutex mutex_;
  std::unique_ptr<Process> ready_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCORING_SCORING_POOL_H_
