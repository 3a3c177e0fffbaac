#ifndef RANKFOLD_SERVER_API_ACCESS_H_
#define RANKFOLD_SERVER_API_ACCESS_H_

#include <string>

#include "absl/status/statusor.h"
#include "server/security/caller.h"
#include "server/store/state_directory.h"

namespace rankfold {

// What a caller may see and use of what is stored.

// PermissionDenied unless the caller may change the job and read its files.
absl::Status CheckOwner(const Caller& caller, const v1::Job& job);

// To all but its uploaders and admins, a file looks as if it were not there.
absl::StatusOr<HeldFile> FindUpload(const StateDirectory& state,
                                    const Caller& caller,
                                    const std::string& sha256);

// A file that the job's record names. DataLoss, which is logged, if it is gone.
absl::StatusOr<HeldFile> FindOutput(const StateDirectory& state,
                                    const v1::Job& job,
                                    const std::string& sha256);

// Removes what a job quotes from the data, unless that is the caller's.
void Redact(const Caller& caller, v1::Job& job);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_ACCESS_H_
