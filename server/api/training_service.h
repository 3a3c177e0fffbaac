#ifndef RANKFOLD_SERVER_API_TRAINING_SERVICE_H_
#define RANKFOLD_SERVER_API_TRAINING_SERVICE_H_

#include <atomic>

#include "rankfold/v1/training_service.grpc.pb.h"
#include "server/api/file_streams.h"
#include "server/api/job_planner.h"
#include "server/scheduler/scheduler.h"
#include "server/store/state_directory.h"

namespace rankfold {

// The public API. The proto file documents each call.
class TrainingService final : public v1::TrainingService::Service {
 public:
  // The references must outlive this.
  TrainingService(StateDirectory& state, JobPlanner& planner,
                  Scheduler& scheduler)
      : jobs_(*state.jobs),
        files_(state.files),
        planner_(planner),
        scheduler_(scheduler) {}

  // Ends every watch with UNAVAILABLE, so that clients know to come back.
  void Drain() { draining_ = true; }

  using Context = grpc::ServerContext;

  grpc::Status GetFile(Context* context, const v1::GetFileRequest* request,
                       v1::File* response) override;
  grpc::Status UploadFile(Context* context, UploadStream* stream,
                          v1::File* response) override;
  grpc::Status ValidateJob(Context* context,
                           const v1::ValidateJobRequest* request,
                           v1::Plan* response) override;
  grpc::Status CreateJob(Context* context, const v1::CreateJobRequest* request,
                         v1::Job* response) override;
  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request,
                      v1::Job* response) override;
  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override;
  grpc::Status WatchJob(
      Context* context, const v1::WatchJobRequest* request,
      grpc::ServerWriter<v1::WatchJobResponse>* stream) override;
  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::Job* response) override;
  grpc::Status DownloadArtifact(Context* context,
                                const v1::DownloadArtifactRequest* request,
                                DownloadStream* stream) override;

 private:
  absl::StatusOr<v1::Job> Create(const v1::CreateJobRequest& request);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);
  absl::Status Watch(const Context& context, const v1::WatchJobRequest& request,
                     grpc::ServerWriter<v1::WatchJobResponse>& stream);
  absl::Status Download(const v1::DownloadArtifactRequest& request,
                        DownloadStream& stream);

  JobStore& jobs_;
  const FileStore& files_;
  JobPlanner& planner_;
  Scheduler& scheduler_;
  std::atomic<bool> draining_ = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_TRAINING_SERVICE_H_
