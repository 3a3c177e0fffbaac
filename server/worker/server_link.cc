#include "server/worker/server_link.h"

#include <utility>

#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/transfer.h"
#include "grpcpp/create_channel.h"
#include "server/launch/worker_token.h"

namespace rankfold {

using google::protobuf::Empty;

ServerLink::ServerLink(const std::string& address, std::string token)
    : stub_(internal::WorkerService::NewStub(
          grpc::CreateChannel(address, grpc::InsecureChannelCredentials()))),
      token_(std::move(token)) {}

std::unique_ptr<grpc::ClientContext> ServerLink::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  context->AddMetadata(kTokenKey, token_);
  return context;
}

absl::StatusOr<internal::Assignment> ServerLink::Claim() {
  internal::Assignment assignment;
  RETURN_IF_ERROR(FromGrpc(stub_->Claim(NewContext().get(), {}, &assignment)));
  return assignment;
}

absl::Status ServerLink::ReadInput(const std::string& sha256,
                                   const std::filesystem::path& path) {
  v1::GetFileRequest request;
  request.set_sha256(sha256);
  const auto context = NewContext();
  return ReceiveChunks(*stub_->ReadInput(context.get(), request), path)
      .status();
}

absl::Status ServerLink::Report(const internal::ReportRequest& request) {
  Empty response;
  return FromGrpc(stub_->Report(NewContext().get(), request, &response));
}

absl::StatusOr<v1::File> ServerLink::WriteOutput(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string sha256, Sha256OfFile(path));
  v1::File file;
  const auto context = NewContext();
  RETURN_IF_ERROR(
      SendChunks(path, sha256, *stub_->WriteOutput(context.get(), &file)));
  return file;
}

absl::Status ServerLink::Finish(const absl::StatusOr<v1::Result>& outcome) {
  internal::FinishRequest request;
  if (outcome.ok()) {
    *request.mutable_result() = *outcome;
  } else if (absl::IsAborted(outcome.status())) {
    *request.mutable_worker_fault() = ToProto(outcome.status());
  } else {
    *request.mutable_error() = ToProto(outcome.status());
  }
  Empty response;
  return FromGrpc(stub_->Finish(NewContext().get(), request, &response));
}

}  // namespace rankfold
