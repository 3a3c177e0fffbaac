#include "server/api/apply_call.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/errors.h"
#include "common/hashed_file.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/alternatives.h"
#include "server/api/model_card.h"
#include "server/api/request_limits.h"

namespace rankfold {
namespace {

absl::Status CheckOperation(const v1::ApplyModelRequest& first) {
  if (Trains(first.spec()) && first.checkpoint().empty()) {
    return FieldError("operation",
                      "must be predict, evaluate or export; a job trains");
  }
  if (OnGpu(first.spec())) {
    return FieldError(
        "resources.device",
        "only a job gets a GPU; submit the spec as one, or choose cpu");
  }
  return CheckRequestSize(first.spec(), first.inputs());
}

absl::StatusOr<v1::File> DescribeFile(const std::filesystem::path& path) {
  v1::File file;
  ASSIGN_OR_RETURN(*file.mutable_sha256(), Sha256OfFile(path));
  file.set_size_bytes(SizeOrZero(path));
  return file;
}

class ApplyCall {
 public:
  ApplyCall(const ApplyParts& parts, PlanCall call, ScratchDirectory scratch,
            grpc::ServerContext& context, ApplyStream& stream)
      : parts_(parts),
        scratch_(std::move(scratch)),
        files_{scratch_.path()},
        call_(std::move(call)),
        claim_(parts.quotas, call_.caller.QuotaOwner()),
        context_(context),
        stream_(stream) {
    call_.files = &files_;
  }

  absl::Status Serve() {
    RETURN_IF_ERROR(AsTransfer(&ApplyCall::Receive));
    if (!first_.checkpoint().empty()) {
      return AsTransfer(&ApplyCall::SendCheckpoint);
    }
    if (first_.models_only()) {
      return parts_.planner.CheckModels(call_, first_.spec(), first_.inputs());
    }
    ASSIGN_OR_RETURN(
        planned_, parts_.planner.Plan(call_, first_.spec(), first_.inputs()));
    RETURN_IF_ERROR(CheckMaxMemory(planned_.plan));
    return AsTransfer(&ApplyCall::RunAndSend);
  }

 private:
  // A client that stalls must not keep its files, or a worker.
  absl::Status AsTransfer(absl::Status (ApplyCall::*part)()) {
    return parts_.transfers.Run(context_, call_.caller.name,
                                [&](Transfers::Progress progress) {
                                  progress_ = progress;
                                  return (this->*part)();
                                });
  }

  absl::Status Receive() {
    v1::ApplyModelRequest chunk;
    if (!stream_.Read(&chunk)) RETURN_IF_ERROR(call_.check_cancelled());
    first_ = chunk;
    RETURN_IF_ERROR(CheckOperation(first_));
    parts_.pool.Prepare();
    std::optional<Descriptor> file;
    int64_t missing = 0;
    for (bool more = true; more; more = stream_.Read(&chunk)) {
      progress_();
      if (!chunk.file().empty()) {
        if (missing != 0) break;
        ASSIGN_OR_RETURN(Descriptor next, StartFile(chunk));
        file.emplace(std::move(next));
        missing = chunk.size_bytes();
      }
      if (chunk.data().empty()) continue;
      missing -= std::ssize(chunk.data());
      if (missing < 0 || !file) break;
      RETURN_IF_ERROR(claim_.Grow(claimed_, std::ssize(chunk.data())));
      RETURN_IF_ERROR(file->Write(chunk.data()));
    }
    RETURN_IF_ERROR(call_.check_cancelled());
    if (missing == 0) return absl::OkStatus();
    return FieldError("size_bytes",
                      "is not the length of the file's data; if the file was "
                      "changing, wait and send it again",
                      "INVALID_REQUEST");
  }

  absl::StatusOr<Descriptor> StartFile(const v1::ApplyModelRequest& chunk) {
    if (chunk.size_bytes() < 0 ||
        !first_.mutable_inputs()->emplace(chunk.file(), "").second) {
      return FieldError("file",
                        absl::StrCat(Quote(chunk.file()),
                                     " is given twice, or has a negative size; "
                                     "send each file once"),
                        "INVALID_REQUEST");
    }
    RETURN_IF_ERROR(CheckRequestSize(first_.spec(), first_.inputs()));
    RETURN_IF_ERROR(CheckFileSize(chunk.size_bytes(), parts_.max_upload_bytes));
    RETURN_IF_ERROR(Claim(chunk.size_bytes()));
    // The caller's name is never part of a path.
    const auto path = files_.directory / absl::StrCat(files_.paths.size());
    files_.paths[chunk.file()] = path;
    return Descriptor::Create(path);
  }

  absl::Status Claim(int64_t bytes) {
    return claim_.Grow(claimed_ += bytes, bytes);
  }

  absl::Status Send(const v1::ApplyModelResponse& response) {
    if (!stream_.Write(response)) {
      return absl::CancelledError("the caller has left");
    }
    progress_();
    return absl::OkStatus();
  }

  absl::Status SendPredictions(std::string_view lines) {
    while (!lines.empty()) {
      v1::ApplyModelResponse response;
      response.set_predictions(lines.substr(0, kChunkBytes));
      lines.remove_prefix(response.predictions().size());
      RETURN_IF_ERROR(Send(response));
    }
    return absl::OkStatus();
  }

  absl::Status CheckWanted() const {
    progress_();
    const v1::SchedulingSpec& scheduling = first_.spec().scheduling();
    if (scheduling.has_deadline_seconds() &&
        absl::Now() - start_ > absl::Seconds(scheduling.deadline_seconds())) {
      return absl::DeadlineExceededError(
          "scheduling.deadline_seconds has passed; raise it");
    }
    return call_.check_cancelled();
  }

  absl::Status RunAndSend() {
    const std::filesystem::path output = files_.directory / "output";
    RETURN_IF_ERROR(CreateDirectories(output));
    const bool exports = first_.spec().operation() == v1::OPERATION_EXPORT;
    if (exports) RETURN_IF_ERROR(Claim(planned_.plan.size().model_bytes()));
    // It tells a client that the server is back.
    v1::ApplyModelResponse response;
    const std::string& parent = planned_.plan.lineage().parent().name();
    if (parent != first_.spec().model().pretrained()) {
      response.set_checkpoint(parent);
    }
    RETURN_IF_ERROR(Send(response));
    internal::ScoringTask task;
    *task.mutable_plan() = planned_.plan;
    task.mutable_model()->insert(planned_.model_paths.begin(),
                                 planned_.model_paths.end());
    task.set_corpus(planned_.corpus_path.native());
    task.set_output(output.native());
    ASSIGN_OR_RETURN(
        const internal::ScoringUpdate last,
        parts_.pool.Run(task, {call_.caller.name, first_.skip_lines(),
                               [&] { return CheckWanted(); },
                               [&](std::string_view lines) {
                                 return SendPredictions(lines);
                               }}));
    response.Clear();
    v1::Job& job = *response.mutable_job();
    *job.mutable_plan() = planned_.plan;
    if (last.has_error()) {
      job.set_state(v1::Job::STATE_FAILED);
      job.set_state_reason(last.error().message());
      *job.mutable_error() = last.error();
      return Send(response);
    }
    job.set_state(v1::Job::STATE_SUCCEEDED);
    v1::Result& result = *job.mutable_result() = last.result();
    result.set_state(job.state());
    if (exports) RETURN_IF_ERROR(HashSentWeights());
    CompleteResult(planned_.plan, result);
    return exports ? SendExport(output, response) : Send(response);
  }

  // Only an export is worth the time.
  absl::Status HashSentWeights() {
    for (auto& [file, sha256] : *planned_.plan.mutable_lineage()
                                     ->mutable_parent()
                                     ->mutable_weights()) {
      if (!sha256.empty()) continue;
      ASSIGN_OR_RETURN(sha256, Sha256OfFile(planned_.model_paths.at(file)));
    }
    return absl::OkStatus();
  }

  absl::Status SendCheckpoint() {
    const std::filesystem::path output = files_.directory / "output";
    RETURN_IF_ERROR(CreateDirectories(output));
    ASSIGN_OR_RETURN(const JobModel name,
                     JobModel::Parse(first_.checkpoint(), "checkpoint"));
    PlanCall call = call_;
    call.check_cancelled = [&] { return CheckWanted(); };
    ASSIGN_OR_RETURN(const CheckpointModels::Written written,
                     parts_.planner.checkpoints().Write(call, name, output));
    RETURN_IF_ERROR(Claim(written.result.model_bytes()));
    v1::ApplyModelResponse response;
    v1::Job& job = *response.mutable_job() = written.record.job();
    CompleteResult(job.plan(), *job.mutable_result() = written.result);
    return SendExport(output, response);
  }

  absl::Status SendExport(const std::filesystem::path& output,
                          v1::ApplyModelResponse& outcome) {
    v1::Result& result = *outcome.mutable_job()->mutable_result();
    std::map<std::string, v1::File> files;
    std::error_code ignored;
    for (const auto& entry :
         std::filesystem::directory_iterator(output, ignored)) {
      ASSIGN_OR_RETURN(const v1::File file, DescribeFile(entry.path()));
      files[entry.path().filename()] = file;
      result.set_folder_bytes(result.folder_bytes() + file.size_bytes());
    }
    result.mutable_files()->insert(files.begin(), files.end());
    RETURN_IF_ERROR(Send(outcome));
    for (const auto& [name, file] : files) {
      RETURN_IF_ERROR(SendExported(output / name, file));
    }
    const std::filesystem::path path = output / kResultFile;
    RETURN_IF_ERROR(WriteFile(path, ToJson(result, /*indent=*/true) + "\n"));
    ASSIGN_OR_RETURN(const v1::File file, DescribeFile(path));
    return SendExported(path, file);
  }

  absl::Status SendExported(const std::filesystem::path& path,
                            const v1::File& file) {
    v1::ApplyModelResponse response;
    response.set_file(path.filename().native());
    *response.mutable_content() = file;
    RETURN_IF_ERROR(Send(response));
    response.Clear();
    return ReadChunks(path, 0, [&](std::string_view bytes) {
      response.set_data(bytes);
      return Send(response);
    });
  }

  const ApplyParts& parts_;
  const absl::Time start_ = absl::Now();
  ScratchDirectory scratch_;
  CallFiles files_;
  PlanCall call_;
  DiskQuotas::Claim claim_;
  int64_t claimed_ = 0;
  grpc::ServerContext& context_;
  ApplyStream& stream_;
  // Valid within AsTransfer.
  std::function<void()> progress_;
  // Its inputs also get the files that follow it.
  v1::ApplyModelRequest first_;
  PlannedJob planned_;
};

}  // namespace

absl::Status ServeApplyCall(const ApplyParts& parts, PlanCall call,
                            grpc::ServerContext& context, ApplyStream& stream) {
  ASSIGN_OR_RETURN(ScratchDirectory scratch,
                   ScratchDirectory::Create(parts.state.scratch, "apply-"));
  return ApplyCall(parts, std::move(call), std::move(scratch), context, stream)
      .Serve();
}

}  // namespace rankfold
