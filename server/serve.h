#ifndef RANKFOLD_SERVER_SERVE_H_
#define RANKFOLD_SERVER_SERVE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/addresses.h"
#include "common/spec_files.h"
#include "server/scheduler/owner_limits.h"
#include "server/security/tls.h"
#include "server/store/cleaner.h"

namespace rankfold {

// main.cc describes each member of these two, as a flag.
struct ClusterOptions {
  std::string launcher = "local";
  std::string listen;
  std::string address;
  std::string program;
  std::vector<std::string> slurm_options;
  std::string kubernetes_account =
      "/var/run/secrets/kubernetes.io/serviceaccount";
  std::string kubernetes_template = "rankfold-worker";
};

struct ServerOptions {
  // HOST:PORT, or unix:PATH.
  std::string listen = kDefaultAddress;
  // HOST:PORT, or "off".
  std::string metrics_listen = "127.0.0.1:7451";
  std::string state_directory;

  ClusterOptions cluster;
  // Their defaults depend on the launcher.
  std::optional<int> cpu_slots;
  std::optional<int> gpu_slots;
  // 0 means most of the machine's.
  int64_t memory_bytes = 0;
  // 0 means a share of what that leaves.
  int64_t scoring_bytes = 0;
  int retries = 2;
  absl::Duration hang = absl::Minutes(5);
  absl::Duration drain = absl::Seconds(25);

  int64_t least_free_bytes = 64 << 20;
  std::vector<std::string> data_roots;
  Retention retention;
  bool remove_unknown_files = false;

  TlsFiles tls;
  std::string tokens;
  bool insecure = false;
  bool public_metrics = false;

  int max_queue = 1000;
  int max_watchers = 1000;
  int max_rate = 1000;
  int64_t max_upload_bytes = kMaxInputBytes;
  absl::Duration transfer_timeout = absl::Minutes(2);
  OwnerLimits owners;
  int64_t max_owner_disk_bytes = 0;

  // Serves one command of the CLI, so no operator will repair it.
  bool is_private = false;
};

// Starts every part, prints the addresses on standard output, and drains when
// `wait` returns.
absl::Status Serve(const ServerOptions& options,
                   const std::function<void()>& wait);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SERVE_H_
