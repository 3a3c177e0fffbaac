#include "client/client.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/data_files.h"
#include "client/model_directory.h"
#include "client/model_source.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/hashed_file.h"
#include "common/job_states.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/transfer.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using Stub = v1::TrainingService::Stub;

// gRPC calls these unavailable, but no retry would help.
bool IsCertificateFault(const absl::Status& status) {
  return std::ranges::any_of(
      std::array{"CERTIFICATE_VERIFY_FAILED", "certificate verify failed",
                 "not in peer certificate", "WRONG_VERSION_NUMBER",
                 "wrong version number", "Empty update"},
      [&](const char* text) {
        return absl::StrContains(status.message(), text);
      });
}

// Chosen here, so that a retry finds the job of a lost reply.
std::string IdOrRandom(const std::string& job_id) {
  return job_id.empty() ? "job-" + RandomHex(6) : job_id;
}

absl::StatusOr<std::string> HashInput(const fs::path& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  const std::string shown = Printable(path.native(), 300);
  if (error == std::errc::no_such_file_or_directory) {
    return absl::NotFoundError(absl::StrCat(
        "there is no file ", shown, "; paths are relative to the spec"));
  }
  if (error) {
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", shown, " (",
                                                   error.message(),
                                                   "); name a regular file"));
  }
  if (std::cmp_greater(size, kMaxInputBytes)) {
    return absl::OutOfRangeError(
        absl::StrCat(shown, " is larger than ", FormatBytes(kMaxInputBytes),
                     "; gzip it, split it into shards, or put it in a "
                     "--data-root of the server"));
  }
  return Sha256OfFile(path);
}

}  // namespace

Client::Client(Options options, Channel channel)
    : options_(std::move(options)),
      channel_(std::move(channel)),
      stub_(v1::TrainingService::NewStub(channel_.channel())) {}

bool Client::RefreshChannel() {
  if (!channel_.Refresh()) return false;
  stub_ = v1::TrainingService::NewStub(channel_.channel());
  return true;
}

void Client::Authorize(grpc::ClientContext& context) const {
  if (!channel_.token().empty()) {
    context.AddMetadata("authorization", "Bearer " + channel_.token());
  }
}

absl::Status Client::Retry(
    absl::FunctionRef<absl::Status(grpc::ClientContext&)> call) {
  outage_ = absl::InfiniteFuture();
  while (true) {
    RefreshChannel();
    grpc::ClientContext context;
    Authorize(context);
    absl::Status status = call(context);
    // The server may have started, with a new token, in the meantime.
    if (absl::IsUnauthenticated(status) && RefreshChannel()) continue;
    const bool too_fast = ReasonOf(status) == kRateLimited;
    // A server that shuts down cancels the calls that outlast its deadline.
    if (!too_fast && !absl::IsUnavailable(status) &&
        !absl::IsCancelled(status)) {
      return status;
    }
    if (IsCertificateFault(status)) {
      return Error(
          absl::StatusCode::kUnauthenticated, "TLS_FAILED",
          absl::StrCat(
              "TLS with ", options_.address, " failed (", status.message(),
              "); check --tls-ca, the server's name, and that it uses TLS"));
    }
    const bool first = outage_ == absl::InfiniteFuture();
    if (first) outage_ = absl::Now();
    if (absl::Now() - outage_ >= options_.retry_timeout) {
      if (too_fast) return status;
      return Error(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                   absl::StrCat("cannot reach ", options_.address, " (",
                                status.message(),
                                "); check that rankfold-server runs there, and "
                                "whether it needs --tls-ca or --tls-cert"));
    }
    if (first && !too_fast) {
      options_.notify(
          absl::StrCat("Cannot reach ", options_.address, "; trying for ",
                       absl::FormatDuration(options_.retry_timeout)));
    }
    absl::SleepFor(absl::Milliseconds(200));
  }
}

template <typename Request, typename Response>
absl::StatusOr<Response> Client::Call(
    grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, Response*),
    const Request& request) {
  Response response;
  RETURN_IF_ERROR(Retry([&](grpc::ClientContext& context) {
    return FromGrpc((*stub_.*rpc)(&context, request, &response));
  }));
  return response;
}

template <typename Request, typename Response>
absl::StatusOr<Response> Client::CallWithInputs(
    grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, Response*),
    Request request) {
  request.set_report_waits(true);
  for (int uploads = 0;;) {
    absl::StatusOr<Response> response = Call(rpc, request);
    const std::string reason = ReasonOf(response.status());
    if (reason == kReadersBusy && request.report_waits()) {
      options_.notify_download(
          absl::StrCat("waiting: ", response.status().message()));
      request.set_report_waits(false);
    } else if (reason == kFileNotFound && ++uploads <= 2) {
      RETURN_IF_ERROR(UploadAll(request.inputs()));
    } else {
      return response;
    }
  }
}

absl::Status Client::AddInput(const std::string& key, const fs::path& path,
                              Inputs& inputs) {
  ASSIGN_OR_RETURN(const std::string sha256, HashInput(path));
  input_paths_[inputs[key] = sha256] = path;
  return absl::OkStatus();
}

absl::Status Client::UploadAll(const Inputs& inputs) {
  for (const auto& [key, sha256] :
       std::map<std::string, std::string>(inputs.begin(), inputs.end())) {
    if (input_paths_.contains(sha256)) {
      RETURN_IF_ERROR(Upload(key, input_paths_[sha256], sha256));
    }
  }
  return absl::OkStatus();
}

absl::Status Client::AddModel(const std::string& model,
                              const fs::path& directory, CheckModel check_model,
                              Inputs& inputs) {
  Inputs own;
  const auto add = [&](const ModelFiles& files) -> absl::Status {
    for (const auto& [name, path] : files) {
      const std::string key = absl::StrCat(model, "/", name);
      if (own.contains(key)) continue;
      absl::Status added = AddInput(key, path, own);
      if (added.ok()) {
        added = CheckAgainstResult(directory / model, name, own[key]);
      }
      if (!added.ok()) {
        return FieldError(
            "model.pretrained", added.message(),
            absl::IsDataLoss(added) ? "INVALID_DATA" : "INVALID_SPEC");
      }
    }
    return absl::OkStatus();
  };
  const auto check = [&](const ModelFiles& files) -> absl::Status {
    RETURN_IF_ERROR(add(files));
    return check_model(model, own);
  };
  ASSIGN_OR_RETURN(
      const LocalModel found,
      FindModelFiles(model, directory, options_.notify_download, check));
  RETURN_IF_ERROR(add(found.files));
  own[absl::StrCat(model, kOriginSuffix)] = found.origin;
  inputs.insert(own.begin(), own.end());
  return absl::OkStatus();
}

absl::StatusOr<Client::Inputs> Client::FindInputs(const v1::JobSpec& spec,
                                                  const fs::path& directory,
                                                  CheckModel check_model) {
  Inputs inputs;
  absl::Status call;
  const auto find = [&](const std::string& path) {
    v1::FindFilesRequest request;
    request.set_path(path);
    auto found = Call(&Stub::FindFiles, request);
    if (!absl::IsNotFound(found.status())) call = found.status();
    return found;
  };
  const auto add = [&](const SpecFile& named) -> absl::Status {
    if (aliases_.contains(named.name)) {
      return AddInput(named.name, aliases_[named.name], inputs);
    }
    if (named.field == "data.tokenizer") {
      return AddInput(named.name, directory / named.name, inputs);
    }
    ASSIGN_OR_RETURN(const auto files, FindDataFiles(named, directory, find));
    for (const auto& [key, file] : files) {
      inputs[key] = file.reference;
      if (file.reference.empty()) {
        RETURN_IF_ERROR(AddInput(key, file.path, inputs));
      }
    }
    return absl::OkStatus();
  };
  FieldErrors errors;
  for (const SpecFile& file : FilesOf(spec)) {
    const absl::Status added = add(file);
    // That is no fault of the spec.
    RETURN_IF_ERROR(call);
    if (!added.ok()) errors.Add(file.field, added.message());
  }
  // Before a download that may be long.
  RETURN_IF_ERROR(errors.ToStatus());
  for (const auto& [field, model] : ModelsOf(spec)) {
    if (model.starts_with(kJobPrefix)) continue;
    RETURN_IF_ERROR(RenameField(AddModel(model, directory, check_model, inputs),
                                "model.pretrained", field));
  }
  return inputs;
}

absl::StatusOr<Client::Inputs> Client::UploadInputs(const v1::JobSpec& spec,
                                                    const fs::path& directory) {
  const auto check = [&](const std::string&, const Inputs& files) {
    RETURN_IF_ERROR(UploadAll(files));
    v1::ValidateJobRequest request;
    *request.mutable_spec() = spec;
    *request.mutable_inputs() = files;
    request.set_models_only(true);
    return CallWithInputs(&Stub::ValidateJob, request).status();
  };
  ASSIGN_OR_RETURN(Inputs inputs, FindInputs(spec, directory, check));
  RETURN_IF_ERROR(UploadAll(inputs));
  return inputs;
}

absl::Status Client::Upload(const std::string& name, const fs::path& path,
                            const std::string& sha256) {
  v1::GetFileRequest request;
  request.set_sha256(sha256);
  absl::Status held = Call(&Stub::GetFile, request).status();
  if (!absl::IsNotFound(held)) return held;
  v1::UploadFileRequest first;
  first.set_sha256(sha256);
  first.set_size_bytes(SizeOrZero(path));
  std::string said;
  const auto send = [&](grpc::ClientContext& context) {
    const std::string line = absl::StrCat(
        "Uploading ", Printable(name, 300),
        first.offset() > 0 ? ", from " + FormatBytes(first.offset()) : "");
    if (std::exchange(said, line) != line) options_.notify(line);
    const auto produce =
        [&](AppendChunk append) -> absl::StatusOr<std::string> {
      int64_t length = first.offset();
      RETURN_IF_ERROR(ReadChunks(path, length, [&](std::string_view bytes) {
        length += std::ssize(bytes);
        return append(bytes);
      }));
      if (length == first.size_bytes()) return sha256;
      return absl::InvalidArgumentError(absl::StrCat(
          Printable(name, 300), " is changing; wait, and send it again"));
    };
    v1::File file;
    return SendChunks(first, produce, context,
                      *stub_->UploadFile(&context, &file));
  };
  bool ask = true;
  return Retry([&](grpc::ClientContext& context) -> absl::Status {
    if (ask) {
      ASSIGN_OR_RETURN(const int64_t kept, UploadedBytes(sha256));
      // An upload that gets on may outlast any number of outages.
      if (kept > first.offset()) outage_ = absl::InfiniteFuture();
      first.set_offset(kept <= first.size_bytes() ? kept : 0);
    }
    absl::Status sent = send(context);
    const std::string reason = ReasonOf(sent);
    // Another call has the part, or it was damaged.
    const bool start_over =
        first.offset() > 0 &&
        (reason == "INVALID_OFFSET" || reason == "CHECKSUM_MISMATCH");
    // Under a rate limit, asking again would take the upload's own turn.
    ask = !start_over && reason != kRateLimited;
    if (!start_over) return sent;
    first.clear_offset();
    outage_ = absl::InfiniteFuture();
    return absl::UnavailableError(sent.message());
  });
}

absl::StatusOr<int64_t> Client::UploadedBytes(const std::string& sha256) {
  grpc::ClientContext context;
  Authorize(context);
  v1::GetUploadRequest request;
  request.set_sha256(sha256);
  v1::Upload upload;
  RETURN_IF_ERROR(FromGrpc(stub_->GetUpload(&context, request, &upload)));
  return upload.received_bytes();
}

absl::StatusOr<v1::Plan> Client::Validate(const v1::JobSpec& spec,
                                          const Inputs& inputs) {
  v1::ValidateJobRequest request;
  *request.mutable_spec() = spec;
  *request.mutable_inputs() = inputs;
  return CallWithInputs(&Stub::ValidateJob, request);
}

absl::StatusOr<v1::Job> Client::Create(const v1::JobSpec& spec,
                                       const Inputs& inputs,
                                       const std::string& job_id) {
  v1::CreateJobRequest request;
  *request.mutable_spec() = spec;
  *request.mutable_inputs() = inputs;
  request.set_job_id(IdOrRandom(job_id));
  return CallWithInputs(&Stub::CreateJob, request);
}

template <typename Request>
absl::StatusOr<v1::Job> Client::CallWithId(
    grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, v1::Job*),
    const std::string& job_id) {
  Request request;
  request.set_job_id(job_id);
  return Call(rpc, request);
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job_id) {
  return CallWithId(&Stub::GetJob, job_id);
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& job_id) {
  return CallWithId(&Stub::CancelJob, job_id);
}

absl::StatusOr<v1::Job> Client::Pause(const std::string& job_id) {
  return CallWithId(&Stub::PauseJob, job_id);
}

absl::StatusOr<v1::Job> Client::Resume(const std::string& job_id) {
  return CallWithId(&Stub::ResumeJob, job_id);
}

absl::StatusOr<v1::Job> Client::Resume(const v1::ResumeJobRequest& request) {
  return Call(&Stub::ResumeJob, request);
}

absl::StatusOr<v1::Job> Client::Extend(v1::ExtendJobRequest request) {
  request.set_new_job_id(IdOrRandom(request.new_job_id()));
  return Call(&Stub::ExtendJob, request);
}

absl::StatusOr<v1::Job> Client::Share(const v1::ShareJobRequest& request) {
  return Call(&Stub::ShareJob, request);
}

absl::StatusOr<v1::Job> Client::Delete(const std::string& job_id) {
  return CallWithId(&Stub::DeleteJob, job_id);
}

absl::StatusOr<v1::ListJobsResponse> Client::List(v1::ListJobsRequest request,
                                                  int count) {
  v1::ListJobsResponse all;
  do {
    request.set_page_size(count - all.jobs_size());
    request.set_page_token(all.next_page_token());
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page,
                     Call(&Stub::ListJobs, request));
    all.mutable_jobs()->MergeFrom(page.jobs());
    all.set_next_page_token(page.next_page_token());
  } while (!all.next_page_token().empty() && all.jobs_size() < count);
  return all;
}

absl::Status Client::Stream(
    v1::WatchJobRequest request,
    absl::FunctionRef<void(const v1::Event&)> visit,
    absl::FunctionRef<void(const v1::Waiting&)> visit_wait) {
  return Retry([&](grpc::ClientContext& context) {
    const auto stream = stub_->WatchJob(&context, request);
    for (v1::WatchJobResponse response; stream->Read(&response);) {
      outage_ = absl::InfiniteFuture();
      if (response.has_waiting()) visit_wait(response.waiting());
      if (!response.has_event()) continue;
      request.set_after_sequence(response.event().sequence());
      visit(response.event());
    }
    return FromGrpc(stream->Finish());
  });
}

absl::Status Client::ReadLog(const std::string& job_id, int64_t after,
                             absl::FunctionRef<void(const v1::Event&)> visit) {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  request.set_after_sequence(after);
  request.set_past_only(true);
  return Stream(request, visit, [](const v1::Waiting&) {});
}

absl::StatusOr<v1::Job> Client::Watch(
    const std::string& job_id, int64_t after,
    absl::FunctionRef<void(const v1::Event&)> visit,
    absl::FunctionRef<void(const v1::Waiting&)> visit_wait) {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  request.set_after_sequence(after);
  RETURN_IF_ERROR(Stream(request, visit, visit_wait));
  ASSIGN_OR_RETURN(v1::Job job, Get(job_id));
  // A proxy may have ended the stream as if all were well.
  if (IsFinal(job.state())) return job;
  return Error(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
               absl::StrCat("the stream ended before job ", job_id,
                            " did; watch it again"));
}

absl::Status Client::Download(const std::string& job_id,
                              const std::string& name, const fs::path& path) {
  v1::DownloadArtifactRequest request;
  request.set_job_id(job_id);
  request.set_name(name);
  const auto receive = [&](grpc::ClientContext& context) {
    request.set_offset(SizeOrZero(path));
    const absl::Status status =
        ReceiveChunks(*stub_->DownloadArtifact(&context, request), path,
                      request.offset())
            .status();
    if (SizeOrZero(path) > request.offset()) outage_ = absl::InfiniteFuture();
    return status;
  };
  absl::Status status = Retry(receive);
  if (request.offset() == 0 ||
      (!absl::IsDataLoss(status) && !absl::IsOutOfRange(status))) {
    return status;
  }
  // The fault may lie in the part that was here before.
  RETURN_IF_ERROR(Descriptor::Create(path).status());
  return Retry(receive);
}

}  // namespace rankfold
