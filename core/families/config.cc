#include "core/families/config.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/text.h"

namespace rankfold {

absl::Status ConfigFile::Fault(std::string_view problem) const {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_DATA",
               absl::StrCat(Printable(name_, 200), ": ", problem));
}

absl::Status ConfigFile::Unsupported(const char* key,
                                     std::string_view supported) const {
  return Fault(absl::StrCat(
      key, " is ", Printable(json_.value(key, Json()).dump(), 100),
      ", and Rankfold supports only ", supported, "; choose another model"));
}

absl::Status ConfigFile::Require(const char* key, const Json& value) const {
  if (ValueOr(json_, key, value) == value) return absl::OkStatus();
  return Unsupported(key, value.dump());
}

}  // namespace rankfold
