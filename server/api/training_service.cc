#include "server/api/training_service.h"

#include <algorithm>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/alternatives.h"
#include "server/api/access.h"
#include "server/api/job_listing.h"
#include "server/api/request_limits.h"

namespace rankfold {
namespace {

absl::StatusOr<std::string> NewJobId(const std::string& id) {
  if (id.empty()) return "job-" + RandomHex(6);
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (id.size() <= 63 && absl::ascii_isalnum(id.front()) &&
      std::ranges::all_of(id, allowed)) {
    return id;
  }
  return FieldError(
      "job_id",
      absl::StrCat(Quote(id),
                   " is not allowed; use up to 63 letters, digits, '.', '_' or "
                   "'-', and start with a letter or digit"),
      "INVALID_REQUEST");
}

class RejectedWatch : public Watchers::Reactor {
 public:
  explicit RejectedWatch(const absl::Status& status) { Finish(ToGrpc(status)); }
  void OnDone() override { delete this; }
};

PlanCall CallOf(const grpc::ServerContext& context, const Caller& caller,
                bool report_waits) {
  return {caller,
          [&context] {
            return context.IsCancelled()
                       ? absl::CancelledError("the caller has left")
                       : absl::OkStatus();
          },
          report_waits};
}

}  // namespace

template <typename Response, typename Work>
grpc::Status TrainingService::Handle(const Context& context, Role least,
                                     Response* response, const Work& work) {
  const absl::StatusOr<Caller> caller =
      authenticator_.Authorize(context, least);
  if (!caller.ok()) return ToGrpc(caller.status());
  absl::StatusOr<Response> result = work(*caller);
  if constexpr (std::is_same_v<Response, v1::Job>) {
    if (result.ok()) PrepareForCaller(*caller, *result);
  }
  return Reply(std::move(result), response);
}

void TrainingService::PrepareForCaller(const Caller& caller,
                                       v1::Job& job) const {
  Redact(caller, job);
  if (job.state() != v1::Job::STATE_PENDING) return;
  if (const auto waiting = scheduler_.pending_reasons().Find(job.job_id())) {
    *job.mutable_waiting() = *waiting;
  }
}

grpc::Status TrainingService::GetFile(Context* context,
                                      const v1::GetFileRequest* request,
                                      v1::File* response) {
  return Handle(*context, Role::kUser, response,
                [&](const Caller& caller) -> absl::StatusOr<v1::File> {
                  ASSIGN_OR_RETURN(
                      const HeldFile held,
                      FindUpload(state_, caller, request->sha256()));
                  return held.file;
                });
}

grpc::Status TrainingService::UploadFile(Context* context, UploadStream* stream,
                                         v1::File* response) {
  return Handle(*context, Role::kUser, response, [&](const Caller& caller) {
    return Upload(*context, caller, *stream);
  });
}

absl::StatusOr<v1::File> TrainingService::Upload(Context& context,
                                                 const Caller& caller,
                                                 UploadStream& stream) {
  DiskQuotas::Claim claim(quotas_, caller.QuotaOwner());
  v1::File file;
  RETURN_IF_ERROR(transfers_.Run(
      context, caller.name, [&](Transfers::Progress progress) -> absl::Status {
        const auto check = [&](int64_t length, int64_t added,
                               const std::string& sha256) {
          progress();
          claim.Announce(sha256);
          RETURN_IF_ERROR(CheckFileSize(length, max_upload_bytes_));
          return claim.Grow(length, added);
        };
        ASSIGN_OR_RETURN(
            const HeldFile held,
            ReceiveFile(context, stream, caller.name, check, *state_.files));
        file = held.file;
        return state_.jobs->AddUploader(file.sha256(), caller.name);
      }));
  return file;
}

void TrainingService::MarkIdle(const Caller& caller,
                               const InputHashes& inputs) {
  for (const auto& [name, sha256] : inputs) {
    if (state_.jobs->IsUploader(sha256, caller.name).value_or(false)) {
      state_.files->MarkIdle(sha256);
    }
  }
}

grpc::Status TrainingService::GetUpload(Context* context,
                                        const v1::GetUploadRequest* request,
                                        v1::Upload* response) {
  return Handle(*context, Role::kUser, response,
                [&](const Caller& caller) -> absl::StatusOr<v1::Upload> {
                  RETURN_IF_ERROR(CheckSha256(request->sha256()));
                  v1::Upload upload;
                  upload.set_received_bytes(state_.files->UploadedBytes(
                      caller.name, request->sha256()));
                  return upload;
                });
}

grpc::Status TrainingService::FindFiles(Context* context,
                                        const v1::FindFilesRequest* request,
                                        v1::FindFilesResponse* response) {
  return Handle(*context, Role::kUser, response, [&](const Caller& caller) {
    return planner_.FindFiles(CallOf(*context, caller, /*report_waits=*/false),
                              request->path());
  });
}

grpc::Status TrainingService::ValidateJob(Context* context,
                                          const v1::ValidateJobRequest* request,
                                          v1::Plan* response) {
  return Handle(
      *context, Role::kUser, response,
      [&](const Caller& caller) -> absl::StatusOr<v1::Plan> {
        RETURN_IF_ERROR(CheckRequestSize(request->spec(), request->inputs()));
        const PlanCall call = CallOf(*context, caller, request->report_waits());
        if (request->models_only()) {
          RETURN_IF_ERROR(
              planner_.CheckModels(call, request->spec(), request->inputs()));
          return v1::Plan();
        }
        absl::StatusOr<PlannedJob> job =
            planner_.Plan(call, request->spec(), request->inputs());
        MarkIdle(caller, request->inputs());
        RETURN_IF_ERROR(job.status());
        state_.files->MarkIdle(job->corpus_sha256);
        return std::move(job->plan);
      });
}

grpc::Status TrainingService::CreateJob(Context* context,
                                        const v1::CreateJobRequest* request,
                                        v1::Job* response) {
  return Handle(*context, Role::kUser, response, [&](const Caller& caller) {
    absl::StatusOr<v1::Job> job =
        Create(CallOf(*context, caller, request->report_waits()), *request);
    if (!job.ok()) MarkIdle(caller, request->inputs());
    return job;
  });
}

absl::StatusOr<v1::Job> TrainingService::Create(
    const PlanCall& call, const v1::CreateJobRequest& request) {
  const Caller& caller = call.caller;
  JobRecord record;
  v1::Job& job = *record.mutable_job();
  ASSIGN_OR_RETURN(*job.mutable_job_id(), NewJobId(request.job_id()));
  job.set_owner(caller.name);
  RETURN_IF_ERROR(CheckRequestSize(request.spec(), request.inputs()));
  job.set_fingerprint(Fingerprint(request.spec(), request.inputs()));
  // That id may name another model by now. If it names none, a retry attaches.
  *record.mutable_pretrained() = planner_.ModelsOfJobs(caller, request.spec());
  // Neither a retry nor a refusal needs the data read. Submit settles any race.
  ASSIGN_OR_RETURN(std::optional<v1::Job> same,
                   FindSameJob(*state_.jobs, record));
  if (same) return *std::move(same);
  RETURN_IF_ERROR(DiskQuotas::Claim(quotas_, caller.QuotaOwner()).Grow(0, 0));
  RETURN_IF_ERROR(scheduler_.CheckOpen());
  ASSIGN_OR_RETURN(PlannedJob planned,
                   planner_.Plan(call, request.spec(), request.inputs()));
  RETURN_IF_ERROR(CheckMaxMemory(planned.plan));
  RETURN_IF_ERROR(CheckRoomToKeep(quotas_, caller, planned.plan));
  *job.mutable_plan() = std::move(planned.plan);
  *job.mutable_inputs() = std::move(planned.inputs);
  *record.mutable_pretrained() = std::move(planned.pretrained);
  *record.mutable_written_spec() = request.spec();
  record.set_by_admin(caller.role == Role::kAdmin);
  record.set_corpus_sha256(planned.corpus_sha256);
  return scheduler_.Submit(std::move(record));
}

grpc::Status TrainingService::GetJob(Context* context,
                                     const v1::GetJobRequest* request,
                                     v1::Job* response) {
  return Handle(*context, Role::kViewer, response,
                [&](const Caller&) -> absl::StatusOr<v1::Job> {
                  ASSIGN_OR_RETURN(JobRecord record,
                                   state_.jobs->Find(request->job_id()));
                  return std::move(*record.mutable_job());
                });
}

grpc::Status TrainingService::ListJobs(Context* context,
                                       const v1::ListJobsRequest* request,
                                       v1::ListJobsResponse* response) {
  return Handle(
      *context, Role::kViewer, response,
      [&](const Caller& caller) -> absl::StatusOr<v1::ListJobsResponse> {
        ASSIGN_OR_RETURN(v1::ListJobsResponse page,
                         ListPage(*state_.jobs, *request));
        for (v1::Job& job : *page.mutable_jobs()) PrepareForCaller(caller, job);
        return page;
      });
}

Watchers::Reactor* TrainingService::WatchJob(
    grpc::CallbackServerContext* context, const v1::WatchJobRequest* request) {
  if (const auto caller = authenticator_.Authorize(*context, Role::kViewer);
      !caller.ok()) {
    return new RejectedWatch(caller.status());
  }
  // A token may be withdrawn while the stream is open.
  const auto watch = watchers_.Add(*request, *context, [this, context] {
    return authenticator_.Identify(*context).status();
  });
  return watch.ok() ? *watch : new RejectedWatch(watch.status());
}

grpc::Status TrainingService::HandleAction(JobAction action,
                                           const Context& context,
                                           const std::string& job_id,
                                           v1::Job* response) {
  return Handle(context, Role::kUser, response, [&](const Caller& caller) {
    return scheduler_.ApplyAction(action, job_id, [&](const v1::Job& job) {
      return AuthorizeAction(action, caller, job);
    });
  });
}

grpc::Status TrainingService::CancelJob(Context* context,
                                        const v1::CancelJobRequest* request,
                                        v1::Job* response) {
  return HandleAction(JobAction::kCancel, *context, request->job_id(),
                      response);
}

grpc::Status TrainingService::PauseJob(Context* context,
                                       const v1::PauseJobRequest* request,
                                       v1::Job* response) {
  return HandleAction(JobAction::kPause, *context, request->job_id(), response);
}

grpc::Status TrainingService::ResumeJob(Context* context,
                                        const v1::ResumeJobRequest* request,
                                        v1::Job* response) {
  return Handle(*context, Role::kUser, response, [&](const Caller& caller) {
    return continuations_.Resume(caller, *request);
  });
}

grpc::Status TrainingService::ExtendJob(Context* context,
                                        const v1::ExtendJobRequest* request,
                                        v1::Job* response) {
  return Handle(*context, Role::kUser, response,
                [&](const Caller& caller) -> absl::StatusOr<v1::Job> {
                  v1::ExtendJobRequest named = *request;
                  ASSIGN_OR_RETURN(*named.mutable_new_job_id(),
                                   NewJobId(request->new_job_id()));
                  return continuations_.Extend(caller, named);
                });
}

grpc::Status TrainingService::ShareJob(Context* context,
                                       const v1::ShareJobRequest* request,
                                       v1::Job* response) {
  return Handle(*context, Role::kUser, response, [&](const Caller& caller) {
    return scheduler_.Share(
        request->job_id(),
        [&](const v1::Job& job) -> absl::StatusOr<std::set<std::string>> {
          RETURN_IF_ERROR(CheckOwner(caller, job));
          Log(Level::kInfo, "a caller asked to change who reads the job",
              {{"job_id", job.job_id()}, {"caller", caller.name}});
          return ReadersAfter(*request, job, authenticator_);
        });
  });
}

grpc::Status TrainingService::DeleteJob(Context* context,
                                        const v1::DeleteJobRequest* request,
                                        v1::Job* response) {
  return Handle(
      *context, Role::kUser, response,
      [&](const Caller& caller) -> absl::StatusOr<v1::Job> {
        ASSIGN_OR_RETURN(
            v1::Job job,
            state_.jobs->Delete(request->job_id(), [&](const v1::Job& old) {
              return CheckOwner(caller, old);
            }));
        Log(Level::kInfo, "a caller deleted the job",
            {{"job_id", job.job_id()}, {"caller", caller.name}});
        return job;
      });
}

grpc::Status TrainingService::DownloadArtifact(
    Context* context, const v1::DownloadArtifactRequest* request,
    DownloadStream* stream) {
  return ToGrpc(Download(*context, *request, *stream));
}

grpc::Status TrainingService::ApplyModel(Context* context,
                                         ApplyStream* stream) {
  const absl::StatusOr<Caller> caller =
      authenticator_.Authorize(*context, Role::kUser);
  if (!caller.ok()) return ToGrpc(caller.status());
  return ToGrpc(ServeApplyCall(
      {state_, planner_, quotas_, transfers_, scoring_, max_upload_bytes_},
      CallOf(*context, *caller, /*report_waits=*/false), *context, *stream));
}

absl::Status TrainingService::Download(
    Context& context, const v1::DownloadArtifactRequest& request,
    DownloadStream& stream) {
  ASSIGN_OR_RETURN(const Caller caller,
                   authenticator_.Authorize(context, Role::kUser));
  ASSIGN_OR_RETURN(const JobRecord record, state_.jobs->Find(request.job_id()));
  RETURN_IF_ERROR(CheckReader(caller, record.job()));
  if (!record.job().has_result()) {
    return Error(absl::StatusCode::kFailedPrecondition, "NO_RESULT",
                 absl::StrCat("job ", request.job_id(), " is ",
                              ShortName(record.job().state()),
                              "; only a job that succeeded has files"));
  }
  auto files = record.job().result().files();
  files[kResultFile] = record.result_file();
  const auto found = files.find(request.name());
  if (found == files.end()) {
    std::vector<std::string> names;
    for (const auto& [name, file] : files) names.push_back(name);
    std::ranges::sort(names);
    return Error(absl::StatusCode::kNotFound, "ARTIFACT_NOT_FOUND",
                 absl::StrCat("the job has no file ", Quote(request.name()),
                              "; ", Suggest(request.name(), names)));
  }
  // Holding and marking result.json keeps the whole job from expiring.
  ASSIGN_OR_RETURN(
      const HeldFile result,
      FindOutput(state_, record.job(), record.result_file().sha256()));
  const absl::Cleanup mark = [&] { MarkUsed(result.path); };
  ASSIGN_OR_RETURN(const HeldFile held,
                   FindOutput(state_, record.job(), found->second.sha256()));
  return transfers_.Run(
      context, caller.name, [&](Transfers::Progress progress) {
        return SendFile(held, request.offset(), stream, progress);
      });
}

}  // namespace rankfold
