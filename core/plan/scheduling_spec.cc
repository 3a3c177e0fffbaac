#include "core/plan/scheduling_spec.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/text.h"
#include "core/schema/spec_checks.h"

namespace rankfold {
namespace {

bool IsLabelKey(std::string_view key) {
  return !key.empty() && key.size() <= 63 &&
         std::ranges::all_of(key, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("._-/", c);
         });
}

}  // namespace

void ResolveScheduling(v1::JobSpec& spec, FieldErrors& errors) {
  SpecChecks checks(spec.task(), errors);
  v1::SchedulingSpec& scheduling = *spec.mutable_scheduling();
  checks.Known("scheduling.priority",
               v1::SchedulingSpec::Priority_IsValid(scheduling.priority()));
  if (scheduling.priority() == v1::SchedulingSpec::PRIORITY_UNSPECIFIED) {
    scheduling.set_priority(v1::SchedulingSpec::PRIORITY_NORMAL);
  }
  if (scheduling.has_deadline_seconds()) {
    checks.Real("scheduling.deadline_seconds", scheduling.deadline_seconds(),
                kTiny, 1e9);
  }
  if (spec.labels_size() > 16) errors.Add("labels", "give at most 16");
  for (const auto& [key, value] : spec.labels()) {
    if (!IsLabelKey(key)) {
      errors.Add("labels",
                 absl::StrCat(Quote(key),
                              " is not allowed as a key; use 1 to 63 letters, "
                              "digits, '.', '_', '-' or '/'"));
    } else if (value.size() > 128) {
      errors.Add("labels." + key, "is longer than 128 bytes; shorten it");
    }
  }
}

}  // namespace rankfold
