#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/process.h"
#include "common/status.h"
#include "server/launch/launcher.h"
#include "server/launch/worker_token.h"

namespace rankfold {
namespace {

class LocalWorker : public Worker {
 public:
  LocalWorker(ScratchDirectory scratch, ChildProcess process)
      : scratch_(std::move(scratch)), process_(std::move(process)) {}

  std::optional<WorkerExit> PollExit() override {
    const std::optional<std::string> text = process_.PollExit();
    return text ? std::optional(WorkerExit{*text}) : std::nullopt;
  }
  void Stop() override { process_.Signal(SIGKILL); }
  int64_t MemoryBytes() const override { return ResidentBytes(process_.pid()); }

  std::string Name() const override {
    return absl::StrCat("process ", process_.pid());
  }

 private:
  // Declared first, so that it is removed after the process has ended.
  ScratchDirectory scratch_;
  ChildProcess process_;
};

class LocalLauncher : public Launcher {
 public:
  LocalLauncher(std::filesystem::path program,
                std::filesystem::path gpu_program, std::string server_address,
                std::filesystem::path scratch)
      : program_(std::move(program)),
        gpu_program_(std::move(gpu_program)),
        server_address_(std::move(server_address)),
        scratch_(std::move(scratch)) {}

  absl::StatusOr<std::unique_ptr<Worker>> Launch(
      const LaunchRequest& request) override {
    const std::string& gpu = request.gpu_uuid;
    ASSIGN_OR_RETURN(ScratchDirectory scratch,
                     ScratchDirectory::Create(scratch_, "worker-"));
    ASSIGN_OR_RETURN(
        ChildProcess process,
        ChildProcess::Start(
            {.arguments = {gpu.empty() ? program_ : gpu_program_,
                           server_address_, scratch.path(),
                           gpu.empty() ? "cpu" : "cuda"},
             .environment = {// Other users can read arguments, but not this.
                             absl::StrCat(kTokenVariable, "=", request.token),
                             kSpinSetting, "CUDA_VISIBLE_DEVICES=" + gpu}}));
    return std::make_unique<LocalWorker>(std::move(scratch),
                                         std::move(process));
  }

 private:
  std::filesystem::path program_;
  std::filesystem::path gpu_program_;
  std::string server_address_;
  std::filesystem::path scratch_;
};

}  // namespace

std::unique_ptr<Launcher> MakeLocalLauncher(std::filesystem::path program,
                                            std::filesystem::path gpu_program,
                                            std::string server_address,
                                            std::filesystem::path scratch) {
  return std::make_unique<LocalLauncher>(
      std::move(program), std::move(gpu_program), std::move(server_address),
      std::move(scratch));
}

}  // namespace rankfold
