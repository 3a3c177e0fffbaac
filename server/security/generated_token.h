#ifndef RANKFOLD_SERVER_SECURITY_GENERATED_TOKEN_H_
#define RANKFOLD_SERVER_SECURITY_GENERATED_TOKEN_H_

#include <atomic>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/files.h"
#include "common/sha256.h"

namespace rankfold {

// The token of a loopback server that has no other authentication, which only
// the user who started it can read. See common/local_token.h. Each start has a
// new one, so a token that reached the port's next holder is worth nothing.
class GeneratedToken {
 public:
  ~GeneratedToken() { Withdraw(); }

  // Writes a file for each address on which this process listens at `port`.
  // After an error, it may be repeated.
  absl::Status Publish(int port);
  // Removes the files. Call before the port is closed.
  void Withdraw();

  // These two are thread-safe.
  bool Matches(std::string_view token) const;
  bool published() const { return published_; }

 private:
  const std::string token_ = RandomHex(32);
  // Each descriptor holds its file's lock.
  std::map<std::filesystem::path, Descriptor> files_;
  std::atomic<bool> published_ = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_GENERATED_TOKEN_H_
