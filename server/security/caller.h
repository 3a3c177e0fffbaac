#ifndef RANKFOLD_SERVER_SECURITY_CALLER_H_
#define RANKFOLD_SERVER_SECURITY_CALLER_H_

#include <cstdint>
#include <string>

namespace rankfold {

// Each may do all that the one before may.
enum class Role : uint8_t { kViewer, kUser, kAdmin };

struct Caller {
  // Whether the caller may treat what `owner` has as its own.
  bool ActsFor(const std::string& owner) const {
    return role == Role::kAdmin || (role == Role::kUser && name == owner);
  }

  // Empty on a server with neither --tokens nor --tls-client-ca.
  std::string name;
  Role role = Role::kViewer;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_CALLER_H_
