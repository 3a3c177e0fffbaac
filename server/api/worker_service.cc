#include "server/api/worker_service.h"

#include <algorithm>
#include <limits>

#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/json.h"
#include "common/status.h"
#include "server/launch/worker_token.h"

namespace rankfold {
namespace {

constexpr int kResultFormatVersion = 1;

std::string TokenOf(const grpc::ServerContext& context) {
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

bool IsInputOf(const JobRecord& record, const std::string& sha256) {
  return sha256 == record.corpus_sha256() ||
         std::ranges::any_of(record.pretrained(), [&](const auto& input) {
           return input.second == sha256;
         });
}

}  // namespace

grpc::Status WorkerService::Claim(Context* context, const Empty* request,
                                  internal::Assignment* response) {
  const absl::StatusOr<JobRecord> record = scheduler_.Claim(
      TokenOf(*context), [&] { return context->IsCancelled(); });
  if (record.ok()) {
    *response->mutable_plan() = record->job().plan();
    if (record->without_graphs()) {
      response->mutable_plan()
          ->mutable_spec()
          ->mutable_resources()
          ->set_cuda_graphs(false);
    }
    *response->mutable_pretrained() = record->pretrained();
    response->set_corpus_sha256(record->corpus_sha256());
  }
  return ToGrpc(record.status());
}

grpc::Status WorkerService::ReadInput(Context* context,
                                      const v1::GetFileRequest* request,
                                      DownloadStream* stream) {
  const absl::StatusOr<JobRecord> record = scheduler_.JobOf(TokenOf(*context));
  if (!record.ok()) return ToGrpc(record.status());
  if (!IsInputOf(*record, request->sha256())) {
    return ToGrpc(absl::PermissionDeniedError("not an input of this job"));
  }
  return ToGrpc(SendFile(files_, request->sha256(), 0, *stream));
}

grpc::Status WorkerService::Report(Context* context,
                                   const internal::ReportRequest* request,
                                   Empty* response) {
  return ToGrpc(scheduler_.Report(
      TokenOf(*context), {request->events().begin(), request->events().end()}));
}

grpc::Status WorkerService::WriteOutput(Context* context, UploadStream* stream,
                                        v1::File* response) {
  const absl::Status allowed = scheduler_.JobOf(TokenOf(*context)).status();
  if (!allowed.ok()) return ToGrpc(allowed);
  return Reply(ReceiveFile(*context, *stream,
                           std::numeric_limits<int64_t>::max(), files_),
               response);
}

grpc::Status WorkerService::Finish(Context* context,
                                   const internal::FinishRequest* request,
                                   Empty* response) {
  const std::string token = TokenOf(*context);
  if (request->has_worker_fault()) {
    return ToGrpc(
        scheduler_.Abandon(token, FromProto(request->worker_fault())));
  }
  return ToGrpc(request->has_result()
                    ? Succeed(token, request->result())
                    : scheduler_.Fail(token, FromProto(request->error())));
}

absl::Status WorkerService::Succeed(const std::string& token,
                                    v1::Result result) {
  ASSIGN_OR_RETURN(const JobRecord record, scheduler_.JobOf(token));
  for (const auto& [name, file] : result.files()) {
    RETURN_IF_ERROR(files_.Find(file.sha256()).status());
  }
  result.set_format_version(kResultFormatVersion);
  result.set_job_id(record.job().job_id());
  result.set_state(v1::Job::STATE_SUCCEEDED);
  ASSIGN_OR_RETURN(const v1::File result_file,
                   files_.AddBytes(ToJson(result, /*indent=*/true) + "\n"));
  return scheduler_.Succeed(token, result, result_file);
}

}  // namespace rankfold
