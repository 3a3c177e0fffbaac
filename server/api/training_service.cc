#include "server/api/training_service.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/json.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/alternatives.h"

namespace rankfold {
namespace {

constexpr absl::Duration kHeartbeat = absl::Seconds(5);
constexpr int kDefaultPage = 50;
constexpr int kLargestPage = 200;
// A page stays under the 4 MiB that clients accept.
constexpr size_t kMaxSpecBytes = 8 << 10;

absl::Status BadRequest(std::string_view field, std::string_view problem) {
  return FieldError(field, problem, "INVALID_REQUEST");
}

absl::Status CheckJobId(const std::string& id) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (id.size() <= 63 && absl::ascii_isalnum(id.front()) &&
      std::ranges::all_of(id, allowed)) {
    return absl::OkStatus();
  }
  return BadRequest("job_id",
                    absl::StrCat(Quote(id), " is not allowed; use up to 63 ",
                                 "letters, digits, '.', '_' or '-', and start "
                                 "with a letter or digit"));
}

absl::Status CheckSpecSize(const v1::JobSpec& spec) {
  if (spec.ByteSizeLong() <= kMaxSpecBytes) return absl::OkStatus();
  return FieldError("spec", "is larger than 8 KiB; shorten its names");
}

// Leaves out the parts that grow with the model and the labels.
v1::Job Brief(v1::Job job) {
  job.mutable_plan()->clear_layers();
  job.mutable_plan()->mutable_data()->clear_labels();
  if (job.has_result()) job.mutable_result()->clear_ranks();
  return job;
}

}  // namespace

grpc::Status TrainingService::GetFile(Context* context,
                                      const v1::GetFileRequest* request,
                                      v1::File* response) {
  return Reply(files_.Find(request->sha256()), response);
}

grpc::Status TrainingService::UploadFile(Context* context, UploadStream* stream,
                                         v1::File* response) {
  return Reply(ReceiveFile(*context, *stream, kMaxInputBytes, files_),
               response);
}

grpc::Status TrainingService::ValidateJob(Context* context,
                                          const v1::ValidateJobRequest* request,
                                          v1::Plan* response) {
  if (const auto size = CheckSpecSize(request->spec()); !size.ok()) {
    return ToGrpc(size);
  }
  auto job = planner_.Plan(request->spec(), request->inputs());
  if (job.ok()) *response = std::move(job->plan);
  return ToGrpc(job.status());
}

grpc::Status TrainingService::CreateJob(Context* context,
                                        const v1::CreateJobRequest* request,
                                        v1::Job* response) {
  return Reply(Create(*request), response);
}

absl::StatusOr<v1::Job> TrainingService::Create(
    const v1::CreateJobRequest& request) {
  JobRecord record;
  v1::Job& job = *record.mutable_job();
  job.set_job_id(request.job_id().empty() ? "job-" + RandomHex(6)
                                          : request.job_id());
  RETURN_IF_ERROR(CheckJobId(job.job_id()));
  RETURN_IF_ERROR(CheckSpecSize(request.spec()));
  job.set_fingerprint(Fingerprint(request.spec(), request.inputs()));
  // A retry need not read the data again. Submit settles any race.
  ASSIGN_OR_RETURN(std::optional<v1::Job> same,
                   FindSameJob(jobs_, job.job_id(), job.fingerprint()));
  if (same) return *std::move(same);

  ASSIGN_OR_RETURN(PlannedJob planned,
                   planner_.Plan(request.spec(), request.inputs()));

  RETURN_IF_ERROR(CheckMaxMemory(planned.plan));

  *job.mutable_plan() = std::move(planned.plan);
  *job.mutable_inputs() = std::move(planned.inputs);
  *record.mutable_pretrained() = std::move(planned.pretrained);
  record.set_corpus_sha256(planned.corpus_sha256);
  return scheduler_.Submit(std::move(record));
}

grpc::Status TrainingService::GetJob(Context* context,
                                     const v1::GetJobRequest* request,
                                     v1::Job* response) {
  const absl::StatusOr<JobRecord> record = jobs_.Find(request->job_id());
  if (record.ok()) *response = record->job();
  return ToGrpc(record.status());
}

grpc::Status TrainingService::ListJobs(Context* context,
                                       const v1::ListJobsRequest* request,
                                       v1::ListJobsResponse* response) {
  return Reply(List(*request), response);
}

absl::StatusOr<v1::ListJobsResponse> TrainingService::List(
    const v1::ListJobsRequest& request) {
  if (request.page_size() < 0) {
    return BadRequest("page_size", "is negative; use 0 for the default");
  }
  int64_t before = 0;
  std::string token;
  if (!request.page_token().empty() &&
      !(absl::WebSafeBase64Unescape(request.page_token(), &token) &&
        absl::SimpleAtoi(token, &before) && before > 0)) {
    return BadRequest("page_token", "pass the previous page's next_page_token");
  }
  ASSIGN_OR_RETURN(
      const JobStore::Page page,
      jobs_.List(before, request.page_size() == 0
                             ? kDefaultPage
                             : std::min(request.page_size(), kLargestPage)));
  v1::ListJobsResponse response;
  for (const JobRecord& record : page.records) {
    *response.add_jobs() = Brief(record.job());
  }
  if (page.next > 0) {
    response.set_next_page_token(
        absl::WebSafeBase64Escape(absl::StrCat(page.next)));
  }
  return response;
}

grpc::Status TrainingService::WatchJob(
    Context* context, const v1::WatchJobRequest* request,
    grpc::ServerWriter<v1::WatchJobResponse>* stream) {
  return ToGrpc(Watch(*context, *request, *stream));
}

// Reads from the stored log and holds no lock while it writes, so a slow
// watcher delays no one else.
absl::Status TrainingService::Watch(
    const Context& context, const v1::WatchJobRequest& request,
    grpc::ServerWriter<v1::WatchJobResponse>& stream) {
  const std::string& id = request.job_id();
  RETURN_IF_ERROR(jobs_.Find(id).status());
  ASSIGN_OR_RETURN(const int64_t last, jobs_.LastSequence(id));
  int64_t after = request.after_sequence();
  if (after < 0 || after > last) {
    return BadRequest("after_sequence",
                      absl::StrCat("choose from 0 to ", last));
  }
  absl::Time heartbeat = absl::Now() + kHeartbeat;
  const auto send = [&](const v1::WatchJobResponse& response) {
    heartbeat = absl::Now() + kHeartbeat;
    return stream.Write(response);
  };
  for (bool open = true; open && !context.IsCancelled();) {
    if (draining_) return ShuttingDown();
    ASSIGN_OR_RETURN(JobStore::LogPart part,
                     jobs_.ReadLog(id, after, absl::Milliseconds(250)));
    if (part.ended) return absl::OkStatus();
    for (v1::Event& event : part.events) {
      after = event.sequence();
      v1::WatchJobResponse response;
      *response.mutable_event() = std::move(event);
      open = open && send(response);
    }
    if (absl::Now() >= heartbeat) open = open && send({});
  }
  return absl::CancelledError("the watcher left");
}

grpc::Status TrainingService::CancelJob(Context* context,
                                        const v1::CancelJobRequest* request,
                                        v1::Job* response) {
  return Reply(scheduler_.Cancel(request->job_id()), response);
}

grpc::Status TrainingService::DownloadArtifact(
    Context* context, const v1::DownloadArtifactRequest* request,
    DownloadStream* stream) {
  return ToGrpc(Download(*request, *stream));
}

absl::Status TrainingService::Download(
    const v1::DownloadArtifactRequest& request, DownloadStream& stream) {
  ASSIGN_OR_RETURN(const JobRecord record, jobs_.Find(request.job_id()));
  if (!record.job().has_result()) {
    return Error(absl::StatusCode::kFailedPrecondition, "NO_RESULT",
                 absl::StrCat("job ", request.job_id(), " is ",
                              ShortName(record.job().state()),
                              "; only a job that succeeded has files"));
  }
  auto files = record.job().result().files();
  files[kResultFile] = record.result_file();
  const auto found = files.find(request.name());
  if (found != files.end()) {
    return SendFile(files_, found->second.sha256(), request.offset(), stream);
  }
  std::vector<std::string> names;
  for (const auto& [name, file] : files) names.push_back(name);
  std::ranges::sort(names);
  return Error(absl::StatusCode::kNotFound, "ARTIFACT_NOT_FOUND",
               absl::StrCat("the job has no file ", Quote(request.name()), "; ",
                            Suggest(request.name(), names)));
}

}  // namespace rankfold
