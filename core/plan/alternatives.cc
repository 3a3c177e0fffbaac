#include "core/plan/alternatives.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/text.h"
#include "common/variants.h"
#include "core/methods/registry.h"

namespace rankfold {

void AddAlternatives(
    const v1::JobSpec& written, int64_t device_bytes, v1::Plan& plan,
    absl::FunctionRef<absl::StatusOr<v1::Plan>(const v1::JobSpec&)> plan_of) {
  std::vector<std::vector<std::string>> variants;
  for (const std::string& method : MethodNames()) {
    variants.push_back({method});
    if (method != "dense" && method != MethodName(plan.spec())) continue;
    for (const char* saver : {"bf16", "collage_light", "collage_plus",
                              "fp8_moments", "adalomo", "recompute"}) {
      variants.push_back({method, saver});
    }
  }
  for (const std::vector<std::string>& words : variants) {
    const absl::StatusOr<v1::JobSpec> spec = WithVariant(written, words);
    const absl::StatusOr<v1::Plan> other =
        spec.ok() ? plan_of(*spec) : spec.status();
    if (!other.ok()) continue;
    v1::Alternative& entry = *plan.add_alternatives();
    entry.set_method(absl::StrJoin(words, "+"));
    entry.set_estimated_memory_bytes(other->estimated_memory_bytes());
    entry.set_fits(other->estimated_memory_bytes() <=
                   std::min(written.resources().max_memory(), device_bytes));
  }
}

absl::Status CheckMaxMemory(const v1::Plan& plan) {
  const v1::ResourceSpec& resources = plan.spec().resources();
  if (!ExceedsMaxMemory(plan)) return absl::OkStatus();
  std::vector<std::string> fitting;
  for (const v1::Alternative& other : plan.alternatives()) {
    if (other.fits()) fitting.push_back(other.method());
  }
  return FieldError(
      "resources.max_memory",
      absl::StrCat("is ", FormatBytes(resources.max_memory()),
                   ", and the job needs about ",
                   FormatBytes(plan.estimated_memory_bytes()),
                   "; raise it, or lower training.",
                   UpdatesInBackward(plan.spec()) ? "" : "micro_", "batch_size",
                   fitting.empty() ? "" : ", or use what fits: ",
                   absl::StrJoin(fitting, ", ")),
      "MEMORY_ESTIMATE_EXCEEDS_LIMIT");
}

}  // namespace rankfold
