#ifndef RANKFOLD_COMMON_ERRORS_H_
#define RANKFOLD_COMMON_ERRORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"

namespace rankfold {

// Reasons that more than one program acts on.
inline constexpr char kDiskFullReason[] = "DISK_FULL";
inline constexpr char kRateLimited[] = "RATE_LIMITED";
inline constexpr char kReadersBusy[] = "READERS_BUSY";
inline constexpr char kFileNotFound[] = "FILE_NOT_FOUND";
inline constexpr char kQueueFull[] = "QUEUE_FULL";
inline constexpr char kTooManyWatchers[] = "TOO_MANY_WATCHERS";
inline constexpr char kOutOfMemory[] = "OUT_OF_MEMORY";

// An error with a stable upper-snake `reason` for programs to act on.
absl::Status Error(absl::StatusCode code, std::string_view reason,
                   std::string_view message);

// The reason given to Error, or else the name of the status code.
std::string ReasonOf(const absl::Status& status);

// The result always has an ErrorInfo, and is small enough for gRPC metadata.
google::rpc::Status ToProto(const absl::Status& status);
absl::Status FromProto(const google::rpc::Status& proto);

// Collects the faults of a spec, so that the user sees several at once.
class FieldErrors {
 public:
  // `field` is a dotted path; `problem` includes the remedy.
  void Add(std::string_view field, std::string_view problem);

  // OK, or INVALID_ARGUMENT with a BadRequest that lists the first few.
  absl::Status ToStatus(std::string_view reason = "INVALID_SPEC") const;

 private:
  google::rpc::BadRequest request_;
  int count_ = 0;
};

// One fault of one field.
absl::Status FieldError(std::string_view field, std::string_view problem,
                        std::string_view reason = "INVALID_SPEC");

// The same error, with the faults of the field `from` as those of `to`.
absl::Status RenameField(const absl::Status& status, std::string_view from,
                         std::string_view to);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_ERRORS_H_
