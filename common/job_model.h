#ifndef RANKFOLD_COMMON_JOB_MODEL_H_
#define RANKFOLD_COMMON_JOB_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

// In `Job.shared_with`.
inline constexpr char kEveryone[] = "*";

// What `job:ID` or `job:ID@STEP` names.
struct JobModel {
  // The prefix is optional. An error blames `field`.
  static absl::StatusOr<JobModel> Parse(std::string_view name,
                                        std::string_view field);

  std::string Name() const;
  // Whether it is the job's result, and not one of its checkpoints.
  bool IsResultOf(const v1::Job& job) const;

  std::string job_id;
  std::optional<int64_t> step;
};

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_JOB_MODEL_H_
