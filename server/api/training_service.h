#ifndef RANKFOLD_SERVER_API_TRAINING_SERVICE_H_
#define RANKFOLD_SERVER_API_TRAINING_SERVICE_H_

#include <cstdint>
#include <string>

#include "rankfold/v1/training_service.grpc.pb.h"
#include "server/api/apply_call.h"
#include "server/api/continuations.h"
#include "server/api/file_streams.h"
#include "server/api/job_planner.h"
#include "server/api/transfers.h"
#include "server/api/watchers.h"
#include "server/scheduler/scheduler.h"
#include "server/security/authenticator.h"
#include "server/store/disk_quotas.h"
#include "server/store/state_directory.h"

namespace rankfold {

// The public API. The proto file documents each call.
class TrainingService final
    : public v1::TrainingService::WithCallbackMethod_WatchJob<
          v1::TrainingService::Service> {
 public:
  // The references must outlive this.
  TrainingService(const StateDirectory& state, Authenticator& authenticator,
                  JobPlanner& planner, Scheduler& scheduler, Watchers& watchers,
                  DiskQuotas& quotas, ScoringPool& scoring,
                  int64_t max_upload_bytes, absl::Duration transfer_timeout)
      : state_(state),
        authenticator_(authenticator),
        planner_(planner),
        scheduler_(scheduler),
        watchers_(watchers),
        quotas_(quotas),
        scoring_(scoring),
        max_upload_bytes_(max_upload_bytes),
        transfers_(transfer_timeout),
        continuations_(state, planner, scheduler, quotas) {}

  using Context = grpc::ServerContext;
  grpc::Status GetFile(Context* context, const v1::GetFileRequest* request,
                       v1::File* response) override;
  grpc::Status UploadFile(Context* context, UploadStream* stream,
                          v1::File* response) override;
  grpc::Status GetUpload(Context* context, const v1::GetUploadRequest* request,
                         v1::Upload* response) override;
  grpc::Status FindFiles(Context* context, const v1::FindFilesRequest* request,
                         v1::FindFilesResponse* response) override;
  grpc::Status ValidateJob(Context* context,
                           const v1::ValidateJobRequest* request,
                           v1::Plan* response) override;
  grpc::Status CreateJob(Context* context, const v1::CreateJobRequest* request,
                         v1::Job* response) override;
  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request,
                      v1::Job* response) override;
  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override;
  Watchers::Reactor* WatchJob(grpc::CallbackServerContext* context,
                              const v1::WatchJobRequest* request) override;
  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::Job* response) override;
  grpc::Status PauseJob(Context* context, const v1::PauseJobRequest* request,
                        v1::Job* response) override;
  grpc::Status ResumeJob(Context* context, const v1::ResumeJobRequest* request,
                         v1::Job* response) override;
  grpc::Status ExtendJob(Context* context, const v1::ExtendJobRequest* request,
                         v1::Job* response) override;
  grpc::Status ShareJob(Context* context, const v1::ShareJobRequest* request,
                        v1::Job* response) override;
  grpc::Status DeleteJob(Context* context, const v1::DeleteJobRequest* request,
                         v1::Job* response) override;
  grpc::Status DownloadArtifact(Context* context,
                                const v1::DownloadArtifactRequest* request,
                                DownloadStream* stream) override;
  grpc::Status ApplyModel(Context* context, ApplyStream* stream) override;

 private:
  using WithCallbackMethod_WatchJob::WatchJob;

  // Admits the caller, and replies with what `work` makes for them.
  template <typename Response, typename Work>
  grpc::Status Handle(const Context& context, Role least, Response* response,
                      const Work& work);

  absl::StatusOr<v1::File> Upload(Context& context, const Caller& caller,
                                  UploadStream& stream);
  // Lets the files of a call that made no job give way to others.
  void MarkIdle(const Caller& caller, const InputHashes& inputs);
  absl::StatusOr<v1::Job> Create(const PlanCall& call,
                                 const v1::CreateJobRequest& request);
  grpc::Status HandleAction(JobAction action, const Context& context,
                            const std::string& job_id, v1::Job* response);
  absl::Status Download(Context& context,
                        const v1::DownloadArtifactRequest& request,
                        DownloadStream& stream);
  // Adds what is not stored, and removes what is not the caller's to see.
  void PrepareForCaller(const Caller& caller, v1::Job& job) const;

  const StateDirectory& state_;
  Authenticator& authenticator_;
  JobPlanner& planner_;
  Scheduler& scheduler_;
  Watchers& watchers_;
  DiskQuotas& quotas_;
  ScoringPool& scoring_;
  const int64_t max_upload_bytes_;
  Transfers transfers_;
  Continuations continuations_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_TRAINING_SERVICE_H_
