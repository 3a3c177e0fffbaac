#include "server/worker/scorer.h"

#include <malloc.h>
#include <unistd.h>

#include <cstdlib>

#include "common/errors.h"
#include "common/status.h"
#include "core/phases/trainer.h"
#include "rankfold/internal/scoring.pb.h"
#include "server/launch/message_socket.h"

namespace rankfold {
namespace {

class ScoringHost : public Host {
 public:
  explicit ScoringHost(const MessageSocket& server) : server_(server) {}

  void Emit(v1::Event event) override {}
  void Enter(Activity activity) override { Send({}); }
  bool WantsStop() const override { return false; }
  absl::Status SaveCheckpoint(int64_t step, Writer write) override {
    return absl::InternalError("a scoring task has no checkpoints");
  }

  void Send(const internal::ScoringUpdate& update) const {
    // The server has died.
    if (!server_.Send(update)) std::_Exit(1);
  }

 private:
  const MessageSocket& server_;
};

}  // namespace

absl::Status ServeScoringTasks() {
  MessageSocket server(STDIN_FILENO);
  // Whatever a library prints must not reach the socket.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Start(/*gpu=*/false));
  ScoringHost host(server);
  for (internal::ScoringTask task;
       server.Receive(task, absl::InfiniteDuration()) ==
       MessageSocket::Arrival::kMessage;) {
    TrainingJob job{.plan = task.plan(),
                    .corpus = task.corpus(),
                    .checkpoint = task.checkpoint(),
                    .exports_checkpoint = !task.checkpoint().empty(),
                    .output = task.output()};
    for (const auto& [name, path] : task.model()) job.pretrained[name] = path;
    job.write_predictions = [&](std::string_view lines) {
      internal::ScoringUpdate update;
      update.set_predictions(lines);
      host.Send(update);
      return absl::OkStatus();
    };
    internal::ScoringUpdate last;
    if (const auto result = trainer.Run(job, host); result.ok()) {
      *last.mutable_result() = *result;
    } else {
      *last.mutable_error() = ToProto(result.status());
    }
    malloc_trim(0);
    host.Send(last);
  }
  return absl::OkStatus();
}

}  // namespace rankfold
