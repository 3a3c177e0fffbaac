#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "common/addresses.h"
#include "common/version.h"
#include "server/serve.h"

namespace rankfold {
namespace {

std::string DefaultStateDirectory() {
  if (const char* state = std::getenv("XDG_STATE_HOME")) {
    return std::string(state) + "/rankfold";
  }
  const char* home = std::getenv("HOME");
  return std::string(home == nullptr ? "." : home) + "/.local/state/rankfold";
}

std::string CheckAddress(const std::string& address) {
  return IsAddress(address) ? "" : "write HOST:PORT, such as 127.0.0.1:7450";
}

int Main(int argc, char** argv) {
  ServerOptions options{.state_directory = DefaultStateDirectory()};
  CLI::App app("Queues Rankfold training jobs and runs them on workers.");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string(kVersion));
  app.add_option("--listen", options.listen,
                 "The gRPC address. Port 0 picks one")
      ->type_name("HOST:PORT")
      ->check(CheckAddress);
  app.add_option("--metrics-listen", options.metrics_listen,
                 "The address of /metrics and /healthz, or `off`")
      ->type_name("HOST:PORT")
      ->check([](const std::string& address) {
        return address == "off" ? "" : CheckAddress(address);
      });
  app.add_option("--state-dir", options.state_directory,
                 "Where jobs, data and models are kept")
      ->type_name("DIR");
  app.add_option("--cpu-slots", options.cpu_slots,
                 "How many CPU jobs run at once, sharing the cores")
      ->check(CLI::Range(1, 256));
  app.add_option("--gpu-slots", options.gpu_slots,
                 "How many jobs run at once on each GPU. 0 uses no GPU")
      ->check(CLI::Range(0, 16));
  app.add_option("--retries", options.retries,
                 "How often a job starts again after its worker crashes")
      ->check(CLI::Range(0, 100));
  // For the CLI's private server; hidden from --help.
  app.add_flag("--private", options.is_private)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  if (options.is_private) prctl(PR_SET_PDEATHSIG, SIGTERM);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);

  const absl::Status status = Serve(options, [&] {
    int signal = 0;
    sigwait(&signals, &signal);
  });
  if (status.ok()) return 0;
  std::cerr << "rankfold-server: " << status.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) { return rankfold::Main(argc, argv); }
