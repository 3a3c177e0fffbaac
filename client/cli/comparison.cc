#include "client/cli/comparison.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/spec_file.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/variants.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

constexpr char kSameSize[] = "same_size";

}  // namespace

std::vector<std::string> SplitMethods(std::string_view list, char separator) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    const char c = list[i];
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    // No name starts with a digit, but the exponent of 1e+3 does.
    const bool numeric =
        i + 1 < list.size() && absl::ascii_isdigit(list[i + 1]);
    if (c == separator && depth == 0 && !numeric) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

absl::Status CheckWithinMaxMemory(const v1::Plan& plan) {
  if (!ExceedsMaxMemory(plan)) return absl::OkStatus();
  return FieldError(
      "resources.max_memory",
      absl::StrCat("is less than the ",
                   FormatBytes(plan.estimated_memory_bytes()),
                   " that this needs; raise it, or leave the method out"),
      "MEMORY_ESTIMATE_EXCEEDS_LIMIT");
}

absl::StatusOr<v1::JobSpec> SpecUnder(const v1::JobSpec& spec,
                                      const std::string& method) {
  std::vector<std::string> words;
  std::vector<std::string> settings;
  for (const std::string& part : SplitMethods(method, '+')) {
    (absl::StrContains(part, '=') ? settings : words)
        .emplace_back(part == kSameSize ? "dense" : part);
  }
  ASSIGN_OR_RETURN(v1::JobSpec changed, WithVariant(spec, words));
  return Override(std::move(changed), settings);
}

bool IsSameSize(const std::string& method) {
  return std::ranges::count(SplitMethods(method, '+'), kSameSize) > 0;
}

bool SameFiles(const v1::JobSpec& a, const v1::JobSpec& b) {
  return std::ranges::equal(ModelsOf(a), ModelsOf(b), {}, &SpecFile::name,
                            &SpecFile::name) &&
         std::ranges::equal(FilesOf(a), FilesOf(b), {}, &SpecFile::name,
                            &SpecFile::name);
}

absl::Status About(const std::string& method, const absl::Status& error) {
  return Error(error.code(), ReasonOf(error),
               absl::StrCat("--methods ", Printable(method, 100), ": ",
                            error.message()));
}

std::string ComparisonJson(const std::vector<ComparedJob>& jobs) {
  const auto append = [](std::string* out, const ComparedJob& run) {
    absl::StrAppend(out, R"({"method":)",
                    nlohmann::json(Printable(run.method, 1000)).dump(),
                    R"(,"job":)", ToJson(run.job), "}");
  };
  return absl::StrCat(R"({"runs":[)", absl::StrJoin(jobs, ",", append), "]}\n");
}

}  // namespace rankfold
