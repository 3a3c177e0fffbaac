#ifndef RANKFOLD_SERVER_API_RPC_METRICS_H_
#define RANKFOLD_SERVER_API_RPC_METRICS_H_

#include <memory>

#include "grpcpp/support/server_interceptor.h"
#include "server/telemetry/server_metrics.h"

namespace rankfold {

// Counts and times the calls of TrainingService. `metrics` must outlive it.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>
MakeRpcMetrics(ServerMetrics& metrics);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_RPC_METRICS_H_
