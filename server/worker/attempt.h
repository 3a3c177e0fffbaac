#ifndef RANKFOLD_SERVER_WORKER_ATTEMPT_H_
#define RANKFOLD_SERVER_WORKER_ATTEMPT_H_

#include <filesystem>

#include "core/phases/trainer.h"
#include "server/worker/server_host.h"
#include "server/worker/server_link.h"

namespace rankfold {

// Fetches a job's inputs into a folder under `parent`, trains, and stores its
// files. Only the first replica has any. See Trainer::Run for the errors.
absl::StatusOr<v1::Result> RunAttempt(const internal::Assignment& assignment,
                                      const std::filesystem::path& parent,
                                      ServerLink& link, ServerHost& host,
                                      Trainer& trainer);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_WORKER_ATTEMPT_H_
