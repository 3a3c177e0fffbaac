#ifndef RANKFOLD_SERVER_API_ACCESS_H_
#define RANKFOLD_SERVER_API_ACCESS_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/scheduler/job_table.h"
#include "server/security/authenticator.h"
#include "server/security/caller.h"
#include "server/store/state_directory.h"

namespace rankfold {

// What a caller may see and use of what is stored.

// PermissionDenied unless the caller may change the job and use its data.
absl::Status CheckOwner(const Caller& caller, const v1::Job& job);

// The same, and logs who asked for the action.
absl::Status AuthorizeAction(JobAction action, const Caller& caller,
                             const v1::Job& job);

// As CheckOwner, for reading its model, which the owner may have shared.
absl::Status CheckReader(const Caller& caller, const v1::Job& job);

// A job's `shared_with` after the request.
absl::StatusOr<std::set<std::string>> ReadersAfter(
    const v1::ShareJobRequest& request, const v1::Job& job,
    const Authenticator& authenticator);

// To all but its uploaders and admins, a file looks as if it were not there.
absl::StatusOr<HeldFile> FindUpload(const StateDirectory& state,
                                    const Caller& caller,
                                    const std::string& sha256);

// A file that the job's record names. DataLoss, which is logged, if it is gone.
absl::StatusOr<HeldFile> FindOutput(const StateDirectory& state,
                                    const v1::Job& job,
                                    const std::string& sha256);

// Removes what a job quotes from the data, unless the caller may read its
// model.
void Redact(const Caller& caller, v1::Job& job);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_ACCESS_H_
