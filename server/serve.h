#ifndef RANKFOLD_SERVER_SERVE_H_
#define RANKFOLD_SERVER_SERVE_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "common/addresses.h"

namespace rankfold {

struct ServerOptions {
  // HOST:PORT, or unix:PATH.
  std::string listen = kDefaultAddress;
  // HOST:PORT, or "off".
  std::string metrics_listen = "127.0.0.1:7451";
  std::string state_directory;
  int cpu_slots = 1;
  // On each GPU.
  int gpu_slots = 1;
  int retries = 2;
  // Serves one command of the CLI, so no operator will repair it.
  bool is_private = false;
};

// Starts every part, prints the addresses on standard output, and shuts down
// when `wait` returns.
absl::Status Serve(const ServerOptions& options,
                   const std::function<void()>& wait);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SERVE_H_
