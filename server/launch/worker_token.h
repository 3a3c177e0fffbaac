#ifndef RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_
#define RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_

namespace rankfold {

// A worker gets its token in this environment variable, and presents it under
// this metadata key.
inline constexpr char kTokenVariable[] = "RANKFOLD_WORKER_TOKEN";
inline constexpr char kTokenKey[] = "rankfold-worker-token";

// A worker on another machine trusts only the certificate in this variable,
// which bears this name.
inline constexpr char kCertificateVariable[] = "RANKFOLD_WORKER_CERTIFICATE";
inline constexpr char kCertificateName[] = "rankfold-server";

// Idle OpenMP threads spin for about 2 ms, which spans the gaps within a step,
// and then leave their cores to others.
inline constexpr char kSpinSetting[] = "GOMP_SPINCOUNT=100000";

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_
