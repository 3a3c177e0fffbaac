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

// A server for one command, on a socket that only this user can reach. It ends
// with this object, and so does its state, unless that is kept.
class PrivateServer {
 public:
  // Returns once the server answers. Call from the main thread, because the
  // server exits when the calling thread does. A later server with the same
  // `key` finds the state that this one keeps, unless the key is empty.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(
      const std::string& key);

  PrivateServer(ScratchDirectory directory, Descriptor handle, bool resumable)
      : directory_(std::move(directory)),
        handle_(std::move(handle)),
        resumable_(resumable) {}
  ~PrivateServer();

  std::string address() const { return handle_.SocketAddress("server.sock"); }
  std::filesystem::path state() const { return directory_.path() / "state"; }
  // Whether a later server can find the state.
  bool resumable() const { return resumable_; }

  // What the server and its workers have printed.
  std::string Log() const;

  // If kept, a running job first saves a checkpoint. An earlier server's state
  // starts as kept.
  bool kept() const { return kept_; }
  void set_kept(bool kept) { kept_ = kept; }

 private:
  ScratchDirectory directory_;
  Descriptor handle_;
  bool resumable_;
  bool kept_ = false;
  std::optional<ChildProcess> process_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_PRIVATE_SERVER_H_
