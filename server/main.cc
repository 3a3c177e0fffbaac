#include <sys/prctl.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/environment.h"
#include "common/log.h"
#include "common/units.h"
#include "common/version.h"
#include "server/serve.h"

namespace rankfold {
namespace {

std::string DefaultStateDirectory() {
  const std::string usual = Variable("HOME", ".") + "/.local/state";
  return Variable("XDG_STATE_HOME", usual.c_str()) + "/rankfold";
}

std::string CheckAddress(const std::string& address) {
  return IsAddress(address) ? "" : "write HOST:PORT, such as 127.0.0.1:7450";
}

void AddSize(CLI::App& app, const char* flag, int64_t& bytes,
             const char* help) {
  const auto read = [flag, &bytes](const std::string& text) {
    if ((absl::SimpleAtoi(text, &bytes) || ParseBytes(text, bytes)) &&
        bytes >= 1024 && bytes <= int64_t{1} << 50) {
      return;
    }
    throw CLI::ValidationError(flag,
                               "write a size of 1KiB or more, such as 512MiB");
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("SIZE");
}

void AddTime(CLI::App& app, const char* flag, absl::Duration& time,
             const char* help) {
  const auto read = [flag, &time](const std::string& text) {
    double seconds = 0;
    if (text != "forever" && !(ParseSeconds(text, seconds) && seconds >= 1)) {
      throw CLI::ValidationError(
          flag,
          "write `forever`, or a time of 1s or more, such as 30s, 5m or 7d");
    }
    time =
        text == "forever" ? absl::InfiniteDuration() : absl::Seconds(seconds);
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("TIME");
}

void DeclareJobs(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Jobs");
  app.add_option("--cpu-slots", options.cpu_slots,
                 "The most CPU jobs at once. They share the cores. Default 1, "
                 "or 32 on a cluster")
      ->check(CLI::Range(1, 256));
  app.add_option("--gpu-slots", options.gpu_slots,
                 "The most jobs at once on each GPU. 0 uses no GPU. Default 1. "
                 "On a cluster: the most GPU jobs. Default 0")
      ->check(CLI::Range(0, 256));
  AddSize(app, "--memory", options.memory_bytes,
          "What CPU jobs may take together. Default: 90% of the machine's");
  AddSize(app, "--scoring-memory", options.scoring_bytes,
          "What predict, evaluate and export may take together, beside that. "
          "Default: 8% of the machine's, or half on a cluster");
  app.add_option("--retries", options.retries,
                 "How often a job goes on after its worker crashes or hangs, "
                 "between two checkpoints")
      ->check(CLI::Range(0, 100));
  AddTime(app, "--hang-timeout", options.hang,
          "Replace a worker that makes no progress for this long. Default 5m");
  AddTime(app, "--drain-timeout", options.drain,
          "How long a shutdown waits for checkpoints. Default 25s");
}

void DeclareCluster(CLI::App& app, ClusterOptions& options) {
  app.option_defaults()->group("Cluster");
  app.add_option("--launcher", options.launcher, "What runs the workers")
      ->check(CLI::IsMember({"local", "slurm", "kubernetes"}));
  const auto fixed_port = [](const std::string& address) {
    return IsAddress(address) && !address.starts_with("unix:") &&
                   !address.ends_with(":0")
               ? ""
               : "write HOST:PORT, such as 0.0.0.0:7452";
  };
  app.add_option("--worker-listen", options.listen,
                 "Where a cluster's workers are served, always over TLS")
      ->type_name("HOST:PORT")
      ->check(fixed_port);
  app.add_option(
         "--worker-address", options.address,
         "What they dial. Default: that, with this machine's name for 0.0.0.0")
      ->type_name("HOST:PORT")
      ->check(fixed_port);
  app.add_option("--worker-program", options.program,
                 "rankfold-worker on the nodes. Default: as here under Slurm, "
                 "and on PATH in a pod")
      ->type_name("PATH");
  app.add_option("--slurm-option", options.slurm_options,
                 "Passed to sbatch, as in --slurm-option=--partition=gpu")
      ->type_name("OPTION")
      ->allow_extra_args(false)
      ->default_str("");
  app.add_option("--kubernetes-template", options.kubernetes_template,
                 "The PodTemplate of the workers")
      ->type_name("NAME");
  app.add_option("--kubernetes-account", options.kubernetes_account,
                 "Has a service account's token, ca.crt and namespace")
      ->type_name("DIR");
  app.final_callback([&app, &options] {
    if (options.launcher != "local" && options.listen.empty()) {
      throw CLI::ValidationError("--launcher",
                                 "needs --worker-listen, such as 0.0.0.0:7452");
    }
    for (const CLI::Option* option : app.get_options()) {
      const std::string flag = option->get_name();
      if (option->count() == 0 || option->get_group() != "Cluster" ||
          flag == "--launcher") {
        continue;
      }
      if (options.launcher == "local" ||
          !(flag.starts_with("--worker") ||
            flag.starts_with("--" + options.launcher))) {
        throw CLI::ValidationError(flag, "has no effect with --launcher " +
                                             options.launcher + "; remove it");
      }
    }
  });
}

void DeclareStorage(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Storage");
  app.add_option("--state-dir", options.state_directory,
                 "Where jobs, data and models are kept")
      ->type_name("DIR");
  app.add_option("--data-root", options.data_roots,
                 "A folder whose files every user's jobs may read in place, "
                 "with no upload. May be repeated")
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->default_str("");
  AddSize(app, "--min-free-disk", options.least_free_bytes,
          "Pause work below this, until twice it is free. Default 64MiB");
  AddTime(app, "--keep-jobs", options.retention.jobs,
          "Delete a job this long after it ended or was last downloaded. "
          "Default forever");
  AddTime(
      app, "--keep-files", options.retention.files,
      "Delete data that no job needs this long after its last use. Default 7d");
  app.add_flag("--remove-unknown-files", options.remove_unknown_files,
               "Delete the stored files that were kept only because "
               "rankfold.db had no record of them, as after a restore");
}

void DeclareSecurity(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Security");
  const auto file = [&](const char* flag, std::string& path, const char* help) {
    // An unset variable in a script must not switch a protection off.
    return app.add_option(flag, path, help)
        ->type_name("FILE")
        ->check([](const std::string& text) {
          return text.empty() ? "is empty; name a file" : "";
        });
  };
  CLI::Option* certificate = file("--tls-cert", options.tls.certificate,
                                  "The server's certificate chain, in PEM");
  certificate->needs(file("--tls-key", options.tls.key, "Its private key")
                         ->needs(certificate));
  file("--tls-client-ca", options.tls.client_ca,
       "Require client certificates that this has signed")
      ->needs(certificate);
  file("--tokens", options.tokens,
       "Require a token from this file of NAME ROLE TOKEN lines");
  app.add_flag("--insecure", options.insecure,
               "Allow --listen beyond loopback without TLS, and without "
               "--tokens admit everyone, not only this user");
  app.add_flag(
      "--public-metrics", options.public_metrics,
      "Allow --metrics-listen beyond loopback. It has no authentication");
}

void DeclareLimits(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits");
  const CLI::Range count(1, 1'000'000);
  app.add_option("--max-queue", options.max_queue,
                 "The most jobs that have not ended")
      ->check(count);
  app.add_option("--max-watchers", options.max_watchers,
                 "The most open watches")
      ->check(count);
  app.add_option("--max-rate", options.max_rate,
                 "The most calls a second from each caller")
      ->check(count);
  AddSize(app, "--max-upload", options.max_upload_bytes,
          "The largest file. Default 16GiB");
  AddTime(app, "--transfer-timeout", options.transfer_timeout,
          "Cancel an upload or download that stalls for this long. Default 2m");
}

void DeclareUserLimits(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits for each user, but not for admins");
  OwnerLimits& limits = options.owners;
  AddSize(app, "--max-owner-disk", options.max_owner_disk_bytes,
          "The most uploads, checkpoints and models. Default: no limit");
  app.add_option("--max-owner-jobs", limits.max_running,
                 "The most running jobs. Default: no limit")
      ->check(CLI::Range(1, 1'000'000))
      ->default_str("");
  AddTime(app, "--max-run-time", limits.max_run_time,
          "Fail a job that has run for this long. Default forever");
  const auto set_priority = [&limits](const std::string& name) {
    v1::SchedulingSpec::Priority_Parse(
        "PRIORITY_" + absl::AsciiStrToUpper(name), &limits.max_priority);
  };
  app.add_option_function<std::string>(
         "--max-priority", set_priority,
         "The highest priority against other owners' jobs. Default normal")
      ->check(CLI::IsMember({"low", "normal", "high"}));
  app.add_flag("--user-preemption", limits.preemption,
               "Let users' jobs pre-empt those of other owners");
}

// Each watcher has a connection, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int Main(int argc, char** argv) {
  ServerOptions options{.state_directory = DefaultStateDirectory()};
  CLI::App app("Queues Rankfold training jobs and runs them on workers.");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string(kVersion));
  app.footer(
      "Examples:\n  rankfold-server --state-dir state\n"
      "  rankfold-server --state-dir state --listen 0.0.0.0:7450 \\\n"
      "    --tokens tokens --tls-cert server.crt --tls-key server.key");
  app.add_option("--listen", options.listen,
                 "The gRPC address. Port 0 picks one")
      ->type_name("HOST:PORT")
      ->check(CheckAddress);
  app.add_option("--metrics-listen", options.metrics_listen,
                 "The address of /metrics, /healthz and /readyz, or `off`")
      ->type_name("HOST:PORT")
      ->check([](const std::string& address) {
        return address == "off" ? "" : CheckAddress(address);
      });
  DeclareJobs(app, options);
  DeclareCluster(app, options.cluster);
  DeclareStorage(app, options);
  DeclareSecurity(app, options);
  DeclareLimits(app, options);
  DeclareUserLimits(app, options);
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
  // Operators send it to have files read again, which happens anyway.
  std::signal(SIGHUP, SIG_IGN);
  if (options.is_private) prctl(PR_SET_PDEATHSIG, SIGTERM);
  RaiseDescriptorLimit();
  CaptureLibraryLogs();

  const absl::Status status = Serve(options, [&] {
    int signal = 0;
    sigwait(&signals, &signal);
    // Its state is about to be removed.
    if (options.is_private && signal == SIGINT) {
      options.drain = absl::ZeroDuration();
    }
  });
  if (status.ok()) return 0;
  std::cerr << "rankfold-server: " << status.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) { return rankfold::Main(argc, argv); }
