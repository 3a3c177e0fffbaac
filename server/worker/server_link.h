#ifndef RANKFOLD_SERVER_WORKER_SERVER_LINK_H_
#define RANKFOLD_SERVER_WORKER_SERVER_LINK_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/train/host.h"
#include "rankfold/internal/worker_service.grpc.pb.h"

namespace rankfold {

// A worker's calls to its server. Thread-safe.
class ServerLink {
 public:
  // Uses TLS, unless `certificate` is empty.
  ServerLink(const std::string& address, std::string token,
             const std::string& certificate);

  absl::StatusOr<internal::Assignment> Claim(std::optional<int> replica);
  // See internal::GroupId.
  absl::StatusOr<std::string> ExchangeGroupId(const std::string& group_id);
  absl::Status ReadInput(const std::string& sha256,
                         const std::filesystem::path& path);
  absl::Status Report(const internal::ReportRequest& request);
  absl::StatusOr<internal::Directive> Pulse(
      const internal::PulseRequest& request);
  absl::StatusOr<v1::File> WriteOutput(Host::Writer write);
  absl::Status CommitCheckpoint(const v1::Checkpoint& checkpoint);
  // See Trainer::Run for what each error means.
  absl::Status Finish(const absl::StatusOr<v1::Result>& outcome);

 private:
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  std::unique_ptr<internal::WorkerService::Stub> stub_;
  std::string token_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_WORKER_SERVER_LINK_H_
