#include "server/security/authenticator.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "grpc/grpc_security_constants.h"

namespace rankfold {
namespace {

absl::Status Unauthenticated(std::string_view problem) {
  return Error(absl::StatusCode::kUnauthenticated, "UNAUTHENTICATED", problem);
}

std::optional<std::string_view> BearerToken(
    const grpc::ServerContextBase& context) {
  constexpr std::string_view kScheme = "Bearer ";
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return std::nullopt;
  const std::string_view value(found->second.data(), found->second.size());
  if (!absl::StartsWithIgnoreCase(value, kScheme)) return std::nullopt;
  return value.substr(kScheme.size());
}

absl::StatusOr<Caller> ByGeneratedToken(const grpc::ServerContextBase& context,
                                        const GeneratedToken& generated) {
  const std::optional<std::string_view> token = BearerToken(context);
  if (token && generated.Matches(*token)) return Caller{"", Role::kAdmin};
  // The rightful client cannot know the token now, and is to try again.
  if (!generated.published()) {
    return Error(absl::StatusCode::kUnavailable, "SHUTTING_DOWN",
                 "the server is starting or shutting down; try again");
  }
  return Unauthenticated(absl::StrCat(
      "this server admits only the user who started it; ",
      token ? "if that is you, unset RANKFOLD_TOKEN and RANKFOLD_TOKEN_FILE, "
              "or send the current token from"
            : "if that is you, use the server's HOME and address, or send the "
              "token from",
      " ~/.rankfold/tokens. To share the server, start it with --tokens"));
}

absl::StatusOr<Caller> ByToken(const grpc::ServerContextBase& context,
                               TokenFile& tokens) {
  const std::optional<std::string_view> token = BearerToken(context);
  if (!token) {
    return Unauthenticated(
        "this server needs a bearer token; set RANKFOLD_TOKEN, or pass "
        "--token-file");
  }
  if (std::optional<Caller> caller = tokens.Find(*token)) {
    return *std::move(caller);
  }
  return Unauthenticated(
      "this server does not know the token; ask its operator for one");
}

absl::StatusOr<Caller> ByCertificate(const grpc::ServerContextBase& context) {
  const auto names =
      context.auth_context()->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
  if (names.size() == 1) {
    const std::string name(names[0].data(), names[0].size());
    if (!name.empty() && Printable(name, 256) == name) {
      return Caller{name, Role::kUser};
    }
  }
  return Unauthenticated(
      "the client's certificate needs a printable common name; ask for one "
      "with CN=NAME");
}

}  // namespace

absl::StatusOr<Caller> Authenticator::Identify(
    const grpc::ServerContextBase& context) const {
  if (options_.tokens != nullptr) return ByToken(context, *options_.tokens);
  if (options_.certificates) return ByCertificate(context);
  if (options_.generated != nullptr) {
    return ByGeneratedToken(context, *options_.generated);
  }
  return Caller{"", Role::kAdmin};
}

// A burst of one second's calls passes.
bool Authenticator::IsWithinRate(const std::string& name) {
  constexpr Clock::duration kSecond = std::chrono::seconds(1);
  const Clock::time_point now = Clock::now();
  const absl::MutexLock lock(mutex_);
  Clock::time_point& allowed = allowed_until_[name];
  const Clock::time_point next =
      std::max(allowed, now) + kSecond / options_.calls_per_second;
  if (next > now + kSecond) return false;
  allowed = next;
  return true;
}

absl::StatusOr<Caller> Authenticator::Authorize(
    const grpc::ServerContextBase& context, Role least) {
  ASSIGN_OR_RETURN(Caller caller, Identify(context));
  if (!IsWithinRate(caller.name)) {
    return Error(absl::StatusCode::kResourceExhausted, kRateLimited,
                 absl::StrCat("the server takes ", options_.calls_per_second,
                              " calls a second from each caller; slow down, or "
                              "raise its --max-rate"));
  }
  if (caller.role >= least) return caller;
  return Error(
      absl::StatusCode::kPermissionDenied, "ROLE_TOO_LOW",
      absl::StrCat(
          caller.name,
          " is a viewer, who may only read jobs; ask for the role user"));
}

}  // namespace rankfold
