#include "client/cli/comparison.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/spec_file.h"
#include "common/errors.h"
#include "common/json.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/variants.h"
#include "nlohmann/json.hpp"

namespace rankfold {

absl::StatusOr<v1::JobSpec> SpecUnder(const v1::JobSpec& spec,
                                      const std::string& method) {
  std::vector<std::string> words;
  std::vector<std::string> settings;
  for (const std::string_view part : absl::StrSplit(method, '+')) {
    (absl::StrContains(part, '=') ? settings : words).emplace_back(part);
  }
  ASSIGN_OR_RETURN(v1::JobSpec changed, WithVariant(spec, words));
  return Override(std::move(changed), settings);
}

bool SameFiles(const v1::JobSpec& a, const v1::JobSpec& b) {
  return a.model().pretrained() == b.model().pretrained() &&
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
