#ifndef RANKFOLD_CLIENT_CHANNEL_H_
#define RANKFOLD_CLIENT_CHANNEL_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/local_token.h"
#include "grpcpp/channel.h"
#include "grpcpp/security/credentials.h"

namespace rankfold {

// How to reach a server, and who to be there.
struct Credentials {
  // Implied by any of the three PEM files. The default CAs are the system's.
  bool tls = false;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  // The file goes before the token.
  std::string token_file;
  std::string token;
  // Allows a token to leave this machine without TLS.
  bool insecure = false;
};

// A channel to a server, and the token for calls on it. Without a token in its
// credentials, it uses that of a loopback server which this user has started.
// Not thread-safe.
class Channel {
 public:
  // Does not connect yet. No error quotes the token.
  static absl::StatusOr<Channel> Open(const std::string& address,
                                      const Credentials& credentials);

  // Follows this user's server as it stops and starts. Returns whether the
  // channel and the token have changed.
  bool Refresh();

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // Or "".
  const std::string& token() const { return local_ ? local_->token : token_; }

 private:
  Channel(std::string address, std::string token,
          std::shared_ptr<grpc::ChannelCredentials> security)
      : address_(std::move(address)),
        token_(std::move(token)),
        security_(std::move(security)) {}

  void Reconnect();

  std::string address_;
  std::string token_;
  std::shared_ptr<grpc::ChannelCredentials> security_;
  std::optional<LocalServer> local_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CHANNEL_H_
