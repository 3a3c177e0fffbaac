#ifndef RANKFOLD_CLIENT_CLI_PRIVATE_SERVER_H_
#define RANKFOLD_CLIENT_CLI_PRIVATE_SERVER_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "common/process.h"

namespace rankfold {

// A server for one command, on a socket that only this user can reach. It and
// its state end with this object.
class PrivateServer {
 public:
  // Returns once the server answers. Call from the main thread, because the
  // server exits when the calling thread does.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start();

  PrivateServer(ScratchDirectory directory, Descriptor handle)
      : directory_(std::move(directory)), handle_(std::move(handle)) {}
  ~PrivateServer();

  std::string address() const { return handle_.SocketAddress("server.sock"); }

  // What the server and its workers have printed.
  std::string Log() const;

  // Leaves the state directory on disk, and returns its path.
  std::filesystem::path KeepState() { return directory_.Keep() / "state"; }

 private:
  ScratchDirectory directory_;
  Descriptor handle_;
  std::optional<ChildProcess> process_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_PRIVATE_SERVER_H_
