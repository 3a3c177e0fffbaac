#ifndef RANKFOLD_SERVER_API_APPLY_CALL_H_
#define RANKFOLD_SERVER_API_APPLY_CALL_H_

#include <cstdint>

#include "absl/status/status.h"
#include "grpcpp/support/sync_stream.h"
#include "rankfold/v1/training_service.grpc.pb.h"
#include "server/api/job_planner.h"
#include "server/api/transfers.h"
#include "server/scoring/scoring_pool.h"

namespace rankfold {

using ApplyStream =
    grpc::ServerReaderWriter<v1::ApplyModelResponse, v1::ApplyModelRequest>;

// The parts of the server that ApplyModel uses.
struct ApplyParts {
  const StateDirectory& state;
  JobPlanner& planner;
  DiskQuotas& quotas;
  Transfers& transfers;
  ScoringPool& pool;
  int64_t max_upload_bytes;
};

// Serves one call of ApplyModel. Its files are gone when this returns.
absl::Status ServeApplyCall(const ApplyParts& parts, PlanCall call,
                            grpc::ServerContext& context, ApplyStream& stream);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_APPLY_CALL_H_
