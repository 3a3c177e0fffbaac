#include "client/channel.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/addresses.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace rankfold {
namespace {

absl::Status BadUsage(std::string_view problem) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_USAGE", problem);
}

// "" if no file is named.
absl::StatusOr<std::string> ReadPem(std::string_view flag,
                                    const std::string& path,
                                    std::string_view kind) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadFile(path, 4 << 20);
  if (!text.ok()) {
    return BadUsage(absl::StrCat(flag, ": ", text.status().message()));
  }
  if (absl::StrContains(*text, absl::StrCat(kind, "-----")) &&
      !absl::StrContains(*text, "ENCRYPTED")) {
    return text;
  }
  return BadUsage(absl::StrCat(flag, ": ", Printable(path, 300), " holds no ",
                               absl::AsciiStrToLower(kind),
                               "; give one in PEM, with no password"));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Tls(
    const Credentials& credentials) {
  if (credentials.certificate_file.empty() != credentials.key_file.empty()) {
    return BadUsage("--tls-cert and --tls-key go together; give both");
  }
  grpc::SslCredentialsOptions options;
  ASSIGN_OR_RETURN(options.pem_root_certs,
                   ReadPem("--tls-ca", credentials.ca_file, "CERTIFICATE"));
  ASSIGN_OR_RETURN(
      options.pem_cert_chain,
      ReadPem("--tls-cert", credentials.certificate_file, "CERTIFICATE"));
  ASSIGN_OR_RETURN(options.pem_private_key,
                   ReadPem("--tls-key", credentials.key_file, "PRIVATE KEY"));
  return grpc::SslCredentials(options);
}

absl::StatusOr<std::string> TokenOf(const Credentials& credentials) {
  const bool in_file = !credentials.token_file.empty();
  const absl::StatusOr<std::string> text =
      in_file ? ReadFile(credentials.token_file, 4096) : credentials.token;
  // The name may be the token itself, given by mistake.
  if (!text.ok()) {
    return BadUsage(
        "--token-file: cannot be read; name a file that holds only the token");
  }
  std::string token(absl::StripAsciiWhitespace(*text));
  if (std::ranges::all_of(token, absl::ascii_isgraph) && token.size() <= 4096 &&
      !(in_file && token.empty())) {
    return token;
  }
  return BadUsage(
      absl::StrCat(in_file ? "--token-file" : "RANKFOLD_TOKEN",
                   ": is not one word of ASCII; give only the token"));
}

}  // namespace

absl::StatusOr<Channel> Channel::Open(const std::string& address,
                                      const Credentials& credentials) {
  const bool tls = credentials.tls || !credentials.ca_file.empty() ||
                   !credentials.certificate_file.empty() ||
                   !credentials.key_file.empty();
  ASSIGN_OR_RETURN(const std::string token, TokenOf(credentials));
  if (!token.empty() && !tls && !IsLocalAddress(address) &&
      !credentials.insecure) {
    return BadUsage(absl::StrCat(
        "the token would go to ", address,
        " unencrypted; pass --tls or --tls-ca, or allow it with --insecure"));
  }
  std::shared_ptr<grpc::ChannelCredentials> security =
      grpc::InsecureChannelCredentials();
  if (tls) {
    ASSIGN_OR_RETURN(security, Tls(credentials));
  }
  Channel channel(address, token, std::move(security));
  if (!channel.Refresh()) channel.Reconnect();
  return channel;
}

bool Channel::Refresh() {
  if (!token_.empty()) return false;
  std::optional<LocalServer> found = FindLocalServer(address_);
  if (found == local_) return false;
  local_ = std::move(found);
  Reconnect();
  return true;
}

void Channel::Reconnect() {
  grpc::ChannelArguments arguments;
  // An older connection may lead to whoever had the port before the server.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A certificate is checked against the name that the user gave.
  if (local_) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address_);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Notices a server that vanished without closing the connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A laptop's https_proxy cannot reach the laptop.
  if (IsLocalAddress(address_)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel_ = grpc::CreateCustomChannel(local_ ? local_->address : address_,
                                       security_, arguments);
}

}  // namespace rankfold
