#include "server/worker/server_link.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/transfer.h"
#include "common/version.h"
#include "grpcpp/create_channel.h"
#include "server/launch/worker_token.h"

namespace rankfold {

namespace {

using google::protobuf::Empty;

std::shared_ptr<grpc::Channel> Connect(const std::string& address,
                                       const std::string& certificate) {
  grpc::ChannelArguments arguments;
  // Left to itself, gRPC would buffer much of a large file in the job's memory.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  if (!certificate.empty()) {
    arguments.SetSslTargetNameOverride(kCertificateName);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // A worker that is cut off must not hold its node for ever.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    auto channel = grpc::CreateCustomChannel(
        address, grpc::SslCredentials({.pem_root_certs = certificate}),
        arguments);
    // A new pod's network takes a moment. If this fails, Claim says why.
    channel->WaitForConnected(std::chrono::system_clock::now() +
                              std::chrono::seconds(30));
    return channel;
  }
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

// A file that fails to move says nothing against the job.
absl::Status AsWorkerFault(const absl::Status& status) {
  if (status.ok() || ReasonOf(status) == kDiskFullReason) return status;
  return Error(
      absl::StatusCode::kAborted, "TRANSFER_FAILED",
      absl::StrCat("a file could not be moved (", status.message(), ")"));
}

}  // namespace

ServerLink::ServerLink(const std::string& address, std::string token,
                       const std::string& certificate)
    : stub_(internal::WorkerService::NewStub(Connect(address, certificate))),
      token_(std::move(token)) {}

std::unique_ptr<grpc::ClientContext> ServerLink::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  context->AddMetadata(kTokenKey, token_);
  return context;
}

absl::StatusOr<internal::Assignment> ServerLink::Claim(
    std::optional<int> replica) {
  internal::ClaimRequest request;
  request.set_version(kVersion);
  if (replica) request.set_replica(*replica);
  internal::Assignment assignment;
  RETURN_IF_ERROR(
      FromGrpc(stub_->Claim(NewContext().get(), request, &assignment)));
  return assignment;
}

absl::StatusOr<std::string> ServerLink::ExchangeGroupId(
    const std::string& group_id) {
  internal::GroupId request;
  request.set_group_id(group_id);
  internal::GroupId response;
  RETURN_IF_ERROR(
      FromGrpc(stub_->ExchangeGroupId(NewContext().get(), request, &response)));
  return response.group_id();
}

absl::Status ServerLink::ReadInput(const std::string& sha256,
                                   const std::filesystem::path& path) {
  v1::GetFileRequest request;
  request.set_sha256(sha256);
  const auto context = NewContext();
  const absl::Status status =
      ReceiveChunks(*stub_->ReadInput(context.get(), request), path).status();
  // Another replica has found that checkpoint damaged.
  if (ReasonOf(status) == "NOT_OWNER") {
    return absl::NotFoundError(status.message());
  }
  // These two would be the same for the next worker.
  return absl::IsDataLoss(status) || absl::IsNotFound(status)
             ? status
             : AsWorkerFault(status);
}

absl::Status ServerLink::Report(const internal::ReportRequest& request) {
  Empty response;
  return FromGrpc(stub_->Report(NewContext().get(), request, &response));
}

absl::StatusOr<internal::Directive> ServerLink::Pulse(
    const internal::PulseRequest& request) {
  internal::Directive directive;
  RETURN_IF_ERROR(
      FromGrpc(stub_->Pulse(NewContext().get(), request, &directive)));
  return directive;
}

absl::StatusOr<v1::File> ServerLink::WriteOutput(Host::Writer write) {
  const auto produce = [&](AppendChunk append) -> absl::StatusOr<std::string> {
    Sha256 hash;
    RETURN_IF_ERROR(write([&](std::string_view bytes) {
      hash.Update(bytes);
      return append(bytes);
    }));
    return hash.Finish();
  };
  v1::File file;
  const auto context = NewContext();
  RETURN_IF_ERROR(AsWorkerFault(SendChunks(
      {}, produce, *context, *stub_->WriteOutput(context.get(), &file))));
  return file;
}

absl::Status ServerLink::CommitCheckpoint(const v1::Checkpoint& checkpoint) {
  Empty response;
  return AsWorkerFault(FromGrpc(
      stub_->CommitCheckpoint(NewContext().get(), checkpoint, &response)));
}

absl::Status ServerLink::Finish(const absl::StatusOr<v1::Result>& outcome) {
  internal::FinishRequest request;
  if (outcome.ok()) {
    *request.mutable_result() = *outcome;
  } else if (absl::IsCancelled(outcome.status())) {
    request.mutable_stopped();
  } else if (absl::IsAborted(outcome.status())) {
    *request.mutable_worker_fault() = ToProto(outcome.status());
  } else {
    *request.mutable_error() = ToProto(outcome.status());
  }
  Empty response;
  return FromGrpc(stub_->Finish(NewContext().get(), request, &response));
}

}  // namespace rankfold
