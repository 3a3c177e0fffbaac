#include "server/api/worker_service.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/json.h"
#include "common/status.h"
#include "server/api/model_card.h"
#include "server/launch/worker_token.h"
#include "server/scheduler/job_needs.h"

namespace rankfold {
namespace {

std::string TokenOf(const grpc::ServerContext& context) {
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

}  // namespace

grpc::Status WorkerService::ForAttempt(
    const Context& context,
    absl::FunctionRef<absl::Status(const std::string&, const JobRecord&)>
        work) {
  const std::string token = TokenOf(context);
  const absl::StatusOr<JobRecord> record = scheduler_.JobOf(token);
  if (!record.ok()) return ToGrpc(record.status());
  const absl::Status status = work(token, *record);
  if (ReasonOf(status) == kDiskFullReason) {
    scheduler_.AwaitDisk(token).IgnoreError();
  }
  return ToGrpc(status);
}

grpc::Status WorkerService::ExchangeGroupId(Context* context,
                                            const internal::GroupId* request,
                                            internal::GroupId* response) {
  const absl::StatusOr<std::string> id =
      scheduler_.ExchangeGroupId(TokenOf(*context), request->group_id());
  response->set_group_id(id.value_or(""));
  return ToGrpc(id.status());
}

grpc::Status WorkerService::Claim(Context* context,
                                  const internal::ClaimRequest* request,
                                  internal::Assignment* response) {
  const absl::StatusOr<Scheduler::Assignment> assignment = scheduler_.Claim(
      TokenOf(*context), *request, [&] { return context->IsCancelled(); });
  if (!assignment.ok()) return ToGrpc(assignment.status());
  if (assignment->replica) response->set_replica(*assignment->replica);
  if (assignment->memory_bytes) {
    response->set_memory_bytes(*assignment->memory_bytes);
  }
  const JobRecord* record = &assignment->record;
  response->set_job_id(record->job().job_id());
  response->set_attempt(record->job().attempt());
  *response->mutable_plan() = record->job().plan();
  if (record->without_graphs()) {
    response->mutable_plan()
        ->mutable_spec()
        ->mutable_resources()
        ->set_cuda_graphs(false);
  }
  *response->mutable_pretrained() = record->pretrained();
  response->set_corpus_sha256(record->corpus_sha256());
  *response->mutable_checkpoints() = record->checkpoints();
  return grpc::Status::OK;
}

grpc::Status WorkerService::ReadInput(Context* context,
                                      const v1::GetFileRequest* request,
                                      DownloadStream* stream) {
  return ForAttempt(
      *context,
      [&](const std::string&, const JobRecord& record) -> absl::Status {
        if (std::ranges::count(InputsOf(record), request->sha256()) == 0) {
          return Error(absl::StatusCode::kPermissionDenied, "NOT_OWNER",
                       "that is not an input of this job");
        }
        ASSIGN_OR_RETURN(const HeldFile held,
                         planner_.FindInput(record, request->sha256()));
        const absl::Status sent = SendFile(held, 0, *stream);
        // That is the code of EIO, as from a bad sector.
        return absl::IsUnknown(sent) ? absl::DataLossError(sent.message())
                                     : sent;
      });
}

grpc::Status WorkerService::Report(Context* context,
                                   const internal::ReportRequest* request,
                                   Empty* response) {
  return ForAttempt(*context, [&](const std::string& token, const JobRecord&) {
    return scheduler_.Report(
        token, {request->events().begin(), request->events().end()});
  });
}

grpc::Status WorkerService::Pulse(Context* context,
                                  const internal::PulseRequest* request,
                                  internal::Directive* response) {
  const absl::StatusOr<bool> stop =
      scheduler_.Heartbeat(TokenOf(*context), *request);
  response->set_stop(stop.value_or(false));
  return ToGrpc(stop.status());
}

grpc::Status WorkerService::WriteOutput(Context* context, UploadStream* stream,
                                        v1::File* response) {
  return ForAttempt(
      *context,
      [&](const std::string& token, const JobRecord&) -> absl::Status {
        // A job's work is worth the last of the disk.
        const auto any_size = [](int64_t, int64_t, const std::string&) {
          return absl::OkStatus();
        };
        ASSIGN_OR_RETURN(
            const HeldFile held,
            ReceiveFile(*context, *stream, token, any_size, *state_.files));
        *response = held.file;
        return scheduler_.RetainOutput(token, held);
      });
}

grpc::Status WorkerService::CommitCheckpoint(Context* context,
                                             const v1::Checkpoint* request,
                                             Empty* response) {
  return ForAttempt(*context, [&](const std::string& token, const JobRecord&) {
    return scheduler_.CommitCheckpoint(token, *request);
  });
}

grpc::Status WorkerService::Finish(Context* context,
                                   const internal::FinishRequest* request,
                                   Empty* response) {
  return ForAttempt(
      *context, [&](const std::string& token, const JobRecord& record) {
        if (request->has_result()) {
          return Succeed(token, record, request->result());
        }
        if (request->has_stopped()) {
          return scheduler_.Finish(
              token, {AttemptOutcome::kInterrupted,
                      absl::AbortedError("its worker got a signal to stop")});
        }
        if (request->has_worker_fault()) {
          return scheduler_.Finish(token, {AttemptOutcome::kLost,
                                           FromProto(request->worker_fault())});
        }
        absl::Status error = FromProto(request->error());
        if (ReasonOf(error) == kDiskFullReason) return error;
        if (absl::IsDataLoss(error)) DropDamagedInputs(record);
        return scheduler_.Finish(token, {AttemptOutcome::kFailed, error});
      });
}

// Or every later job would be given the same files. Another job's model stays,
// because nobody can send it again.
void WorkerService::DropDamagedInputs(const JobRecord& record) {
  for (const std::string& sha256 : InputsOf(record)) {
    if (state_.jobs->HasUploader(sha256).value_or(false)) {
      state_.files->DropIfDamaged(sha256).IgnoreError();
    }
  }
}

absl::Status WorkerService::Succeed(const std::string& token,
                                    const JobRecord& record,
                                    v1::Result result) {
  result.set_job_id(record.job().job_id());
  result.set_state(v1::Job::STATE_SUCCEEDED);
  CompleteResult(record.job().plan(), result);
  ASSIGN_OR_RETURN(
      const HeldFile held,
      state_.files->AddBytes(ToJson(result, /*indent=*/true) + "\n"));
  return scheduler_.Succeed(token, result, held.file);
}

}  // namespace rankfold
