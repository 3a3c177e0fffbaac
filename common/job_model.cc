#include "common/job_model.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/spec_files.h"
#include "common/text.h"

namespace rankfold {

absl::StatusOr<JobModel> JobModel::Parse(std::string_view name,
                                         std::string_view field) {
  const std::string_view rest = absl::StripPrefix(name, kJobPrefix);
  const size_t at = rest.find('@');
  JobModel model{std::string(rest.substr(0, at))};
  if (at == std::string_view::npos ||
      (absl::SimpleAtoi(rest.substr(at + 1), &model.step.emplace()) &&
       model.step >= 0)) {
    return model;
  }
  return FieldError(
      field,
      absl::StrCat(Quote(name),
                   " has no step after its @; write it like job:ID@2000"));
}

std::string JobModel::Name() const {
  return absl::StrCat(kJobPrefix, job_id, step ? absl::StrCat("@", *step) : "");
}

bool JobModel::IsResultOf(const v1::Job& job) const {
  const v1::Result& result = job.result();
  // A job's steps count those of a teacher that needed no tuning.
  const int64_t skipped =
      std::max<int64_t>(job.progress().step() - result.steps(), 0);
  const int64_t taken =
      result.has_best_step() ? result.best_step() : result.steps();
  return job.has_result() && (!step || step == skipped + taken);
}

}  // namespace rankfold
