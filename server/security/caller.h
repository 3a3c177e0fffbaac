#ifndef RANKFOLD_SERVER_SECURITY_CALLER_H_
#define RANKFOLD_SERVER_SECURITY_CALLER_H_

#include <cstdint>
#include <optional>
#include <string>

namespace rankfold {

// Each may do all that the one before may.
enum class Role : uint8_t { kViewer, kUser, kAdmin };

struct Caller {
  // Whether the caller may treat what `owner` has as its own.
  bool ActsFor(const std::string& owner) const {
    return role == Role::kAdmin || (role == Role::kUser && name == owner);
  }

  // Whose quota the caller's files count against.
  std::optional<std::string> QuotaOwner() const {
    return role == Role::kAdmin ? std::nullopt : std::optional(name);
  }

  // Empty on a server with neither --tokens nor --tls-client-ca.
  std::string name;
  Role role = Role::kViewer;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_CALLER_H_
