#ifndef RANKFOLD_SERVER_SECURITY_AUTHENTICATOR_H_
#define RANKFOLD_SERVER_SECURITY_AUTHENTICATOR_H_

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "server/security/caller.h"
#include "server/security/generated_token.h"
#include "server/security/token_file.h"

namespace rankfold {

// Decides who a call is from, and whether it may go on. Thread-safe.
class Authenticator {
 public:
  struct Options {
    // If set, every call needs a token.
    std::unique_ptr<TokenFile> tokens;
    // Otherwise, whether a client's certificate names a user.
    bool certificates = false;
    // Otherwise, if set, the one token, which is an admin's. It must outlive
    // this. With none of the three, everyone is an admin.
    const GeneratedToken* generated = nullptr;
    // For each name.
    int calls_per_second = 0;
  };

  explicit Authenticator(Options options) : options_(std::move(options)) {}

  // Counts towards the caller's rate.
  absl::StatusOr<Caller> Authorize(const grpc::ServerContextBase& context,
                                   Role least);

  // Does not count, so that a long call can ask again.
  absl::StatusOr<Caller> Identify(const grpc::ServerContextBase& context) const;

  // Whether a job's owner is still a user or an admin. Only a token can be
  // withdrawn.
  bool HasAccess(const std::string& owner) const {
    return owner.empty() || options_.tokens == nullptr ||
           options_.tokens->MaySubmit(owner);
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool IsWithinRate(const std::string& name);

  const Options options_;
  absl::Mutex mutex_;
  // When each name's calls so far would have been made, at the allowed rate.
  std::map<std::string, Clock::time_point> allowed_until_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_AUTHENTICATOR_H_
