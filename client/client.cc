#include "client/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/model_source.h"
#include "common/addresses.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/sha256.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/transfer.h"
#include "grpcpp/create_channel.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;
using Stub = v1::TrainingService::Stub;

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Notices a server that vanished without closing the connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A laptop's https_proxy cannot reach the laptop.
  if (IsLocalAddress(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(),
                                   arguments);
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
    return absl::OutOfRangeError(absl::StrCat(shown, " is larger than ",
                                              FormatBytes(kMaxInputBytes),
                                              "; gzip it, or use fewer rows"));
  }
  return Sha256OfFile(path);
}

}  // namespace

Client::Client(Options options)
    : options_(std::move(options)),
      stub_(v1::TrainingService::NewStub(Connect(options_.address))) {}

absl::Status Client::Retry(
    absl::FunctionRef<absl::Status(grpc::ClientContext&)> call) {
  outage_ = absl::InfiniteFuture();
  while (true) {
    grpc::ClientContext context;
    absl::Status status = call(context);
    if (!absl::IsUnavailable(status)) return status;
    const bool first = outage_ == absl::InfiniteFuture();
    if (first) outage_ = absl::Now();
    if (absl::Now() - outage_ >= options_.patience) {
      return Error(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                   absl::StrCat("cannot reach ", options_.address, " (",
                                status.message(),
                                "); check that rankfold-server runs there"));
    }
    if (first) {
      options_.notify(absl::StrCat("Cannot reach ", options_.address,
                                   "; trying for ",
                                   absl::FormatDuration(options_.patience)));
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

absl::StatusOr<Client::Inputs> Client::UploadInputs(const v1::JobSpec& spec,
                                                    const fs::path& directory) {
  Inputs inputs;
  std::map<std::string, fs::path> paths;
  FieldErrors errors;
  const auto add = [&](std::string_view field, const std::string& name,
                       const fs::path& path) {
    const absl::StatusOr<std::string> sha256 = HashInput(path);
    if (sha256.ok()) {
      inputs[name] = *sha256;
      paths[name] = path;
    } else {
      errors.Add(field, sha256.status().message());
    }
  };
  for (const auto& [field, name] : FilesOf(spec)) {
    add(field, name, directory / name);
  }
  // Before a download that may be long.
  RETURN_IF_ERROR(errors.ToStatus());
  const std::string& model = spec.model().pretrained();
  if (!model.empty() && !model.starts_with(kJobPrefix)) {
    ASSIGN_OR_RETURN(
        const auto files,
        FindModelFiles(model, directory, options_.notify_download));
    for (const auto& [name, path] : files) {
      add("model.pretrained", absl::StrCat(model, "/", name), path);
    }
    RETURN_IF_ERROR(errors.ToStatus());
  }
  for (const auto& [name, path] : paths) {
    RETURN_IF_ERROR(Upload(name, path, inputs[name]));
  }
  return inputs;
}

absl::Status Client::Upload(const std::string& name, const fs::path& path,
                            const std::string& sha256) {
  v1::GetFileRequest request;
  request.set_sha256(sha256);
  absl::Status held = Call(&Stub::GetFile, request).status();
  if (!absl::IsNotFound(held)) return held;
  options_.notify(absl::StrCat("Uploading ", Printable(name, 300)));
  return Retry([&](grpc::ClientContext& context) {
    v1::File file;
    return SendChunks(path, sha256, *stub_->UploadFile(&context, &file));
  });
}

absl::StatusOr<v1::Plan> Client::Validate(const v1::JobSpec& spec,
                                          const Inputs& inputs) {
  v1::ValidateJobRequest request;
  *request.mutable_spec() = spec;
  *request.mutable_inputs() = inputs;
  return Call(&Stub::ValidateJob, request);
}

absl::StatusOr<v1::Job> Client::Create(const v1::JobSpec& spec,
                                       const Inputs& inputs,
                                       const std::string& job_id) {
  v1::CreateJobRequest request;
  *request.mutable_spec() = spec;
  *request.mutable_inputs() = inputs;
  // Chosen here, so that a retry finds the job of a lost reply.
  request.set_job_id(job_id.empty() ? "job-" + RandomHex(6) : job_id);
  return Call(&Stub::CreateJob, request);
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job_id) {
  v1::GetJobRequest request;
  request.set_job_id(job_id);
  return Call(&Stub::GetJob, request);
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& job_id) {
  v1::CancelJobRequest request;
  request.set_job_id(job_id);
  return Call(&Stub::CancelJob, request);
}

absl::StatusOr<v1::ListJobsResponse> Client::List(int count) {
  v1::ListJobsResponse all;
  do {
    v1::ListJobsRequest request;
    request.set_page_size(count - all.jobs_size());
    request.set_page_token(all.next_page_token());
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page,
                     Call(&Stub::ListJobs, request));
    all.mutable_jobs()->MergeFrom(page.jobs());
    all.set_next_page_token(page.next_page_token());
  } while (!all.next_page_token().empty() && all.jobs_size() < count);
  return all;
}

absl::StatusOr<v1::Job> Client::Watch(
    const std::string& job_id, int64_t after,
    absl::FunctionRef<void(const v1::Event&)> visit) {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  request.set_after_sequence(after);
  RETURN_IF_ERROR(Retry([&](grpc::ClientContext& context) {
    const auto stream = stub_->WatchJob(&context, request);
    for (v1::WatchJobResponse response; stream->Read(&response);) {
      outage_ = absl::InfiniteFuture();
      if (!response.has_event()) continue;
      request.set_after_sequence(response.event().sequence());
      visit(response.event());
    }
    const absl::Status status = FromGrpc(stream->Finish());
    // A server that shuts down cancels the calls that outlast its deadline.
    return absl::IsCancelled(status) ? absl::UnavailableError(status.message())
                                     : status;
  }));
  return Get(job_id);
}

absl::Status Client::Download(const std::string& job_id,
                              const std::string& name, const fs::path& path) {
  v1::DownloadArtifactRequest request;
  request.set_job_id(job_id);
  request.set_name(name);
  return Retry([&](grpc::ClientContext& context) {
    return ReceiveChunks(*stub_->DownloadArtifact(&context, request), path)
        .status();
  });
}

}  // namespace rankfold
