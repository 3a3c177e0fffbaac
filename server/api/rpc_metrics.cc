#include "server/api/rpc_metrics.h"

#include <chrono>
#include <string>

#include "absl/strings/strip.h"
#include "rankfold/v1/training_service.pb.h"

namespace rankfold {
namespace {

namespace hooks = grpc::experimental;

class Timer : public hooks::Interceptor {
 public:
  Timer(ServerMetrics& metrics, std::string_view rpc)
      : metrics_(metrics), rpc_(rpc) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::PRE_SEND_STATUS)) {
      const std::chrono::duration<double> elapsed =
          std::chrono::steady_clock::now() - start_;
      metrics_.ObserveRpc(rpc_, batch->GetSendStatus().error_code(),
                          elapsed.count());
    }
    batch->Proceed();
  }

 private:
  ServerMetrics& metrics_;
  std::string rpc_;
  std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
};

class TimerFactory : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit TimerFactory(ServerMetrics& metrics) : metrics_(metrics) {}

  hooks::Interceptor* CreateServerInterceptor(
      hooks::ServerRpcInfo* info) override {
    std::string_view rpc = info->method() == nullptr ? "" : info->method();
    // A client must not be able to invent label values.
    const auto& service = *v1::GetJobRequest::descriptor()->file()->service(0);
    if (!absl::ConsumePrefix(&rpc, "/rankfold.v1.TrainingService/") ||
        service.FindMethodByName(rpc) == nullptr) {
      return nullptr;
    }
    return new Timer(metrics_, rpc);
  }

 private:
  ServerMetrics& metrics_;
};

}  // namespace

std::unique_ptr<hooks::ServerInterceptorFactoryInterface> MakeRpcMetrics(
    ServerMetrics& metrics) {
  return std::make_unique<TimerFactory>(metrics);
}

}  // namespace rankfold
