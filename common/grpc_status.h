#ifndef RANKFOLD_COMMON_GRPC_STATUS_H_
#define RANKFOLD_COMMON_GRPC_STATUS_H_

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace rankfold {

// Both keep the reason and the field violations.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// Ends a unary call with the value or the error.
template <typename Result, typename Message>
grpc::Status Reply(Result result, Message* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_GRPC_STATUS_H_
