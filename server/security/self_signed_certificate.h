#ifndef RANKFOLD_SERVER_SECURITY_SELF_SIGNED_CERTIFICATE_H_
#define RANKFOLD_SERVER_SECURITY_SELF_SIGNED_CERTIFICATE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"

namespace rankfold {

// A new key, which stays in memory, and a certificate that it has signed.
struct SelfSignedCertificate {
  static absl::StatusOr<SelfSignedCertificate> Make(const std::string& name);

  // In PEM.
  std::string certificate;
  std::shared_ptr<grpc::ServerCredentials> credentials;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SECURITY_SELF_SIGNED_CERTIFICATE_H_
