#ifndef RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_
#define RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_

namespace rankfold {

// A worker gets its token in this environment variable, and presents it under
// this metadata key.
inline constexpr char kTokenVariable[] = "RANKFOLD_WORKER_TOKEN";
inline constexpr char kTokenKey[] = "rankfold-worker-token";

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_LAUNCH_WORKER_TOKEN_H_
