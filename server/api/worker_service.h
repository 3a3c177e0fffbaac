#ifndef RANKFOLD_SERVER_API_WORKER_SERVICE_H_
#define RANKFOLD_SERVER_API_WORKER_SERVICE_H_

#include <string>

#include "rankfold/internal/worker_service.grpc.pb.h"
#include "server/api/file_streams.h"
#include "server/api/job_planner.h"
#include "server/scheduler/scheduler.h"
#include "server/store/state_directory.h"

namespace rankfold {

// What workers call. The proto file documents each call.
class WorkerService final : public internal::WorkerService::Service {
 public:
  // The references must outlive this.
  WorkerService(const StateDirectory& state, Scheduler& scheduler,
                JobPlanner& planner)
      : state_(state), scheduler_(scheduler), planner_(planner) {}

  using Context = grpc::ServerContext;
  using Empty = google::protobuf::Empty;
  grpc::Status ExchangeGroupId(Context* context,
                               const internal::GroupId* request,
                               internal::GroupId* response) override;
  grpc::Status Claim(Context* context, const internal::ClaimRequest* request,
                     internal::Assignment* response) override;
  grpc::Status ReadInput(Context* context, const v1::GetFileRequest* request,
                         DownloadStream* stream) override;
  grpc::Status Report(Context* context, const internal::ReportRequest* request,
                      Empty* response) override;
  grpc::Status Pulse(Context* context, const internal::PulseRequest* request,
                     internal::Directive* response) override;
  grpc::Status WriteOutput(Context* context, UploadStream* stream,
                           v1::File* response) override;
  grpc::Status CommitCheckpoint(Context* context, const v1::Checkpoint* request,
                                Empty* response) override;
  grpc::Status Finish(Context* context, const internal::FinishRequest* request,
                      Empty* response) override;

 private:
  // Runs `work` for a live attempt. If the disk is full, the job waits for
  // room.
  grpc::Status ForAttempt(const Context& context,
                          absl::FunctionRef<absl::Status(
                              const std::string& token, const JobRecord&)>
                              work);
  absl::Status Succeed(const std::string& token, const JobRecord& record,
                       v1::Result result);
  void DropDamagedInputs(const JobRecord& record);

  const StateDirectory& state_;
  Scheduler& scheduler_;
  JobPlanner& planner_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_WORKER_SERVICE_H_
