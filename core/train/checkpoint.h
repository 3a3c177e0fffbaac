#ifndef RANKFOLD_CORE_TRAIN_CHECKPOINT_H_
#define RANKFOLD_CORE_TRAIN_CHECKPOINT_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/train/host.h"
#include "core/train/job_state.h"

namespace rankfold {

// docs/formats.md has the format. Whoever stores the file checks its hash.

// No copy of the tensors is made.
absl::Status WriteCheckpoint(const JobState& state, Host::Append append);

// The learner's tensors point into `bytes`, which must be aligned to 8.
absl::StatusOr<JobState> ReadCheckpoint(std::string_view bytes);

// The same for a file, which stays mapped as long as the result's `storage`.
absl::StatusOr<JobState> OpenCheckpoint(const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_CHECKPOINT_H_
