#include "client/cli/shrink_spec.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/spec_file.h"
#include "common/errors.h"
#include "common/json.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

void DropEmptyLists(nlohmann::ordered_json& object) {
  for (auto entry = object.begin(); entry != object.end();) {
    if (entry->is_object()) DropEmptyLists(*entry);
    // An empty section, such as `distillation`, says something.
    const bool is_list = entry->is_array() || entry.key() == "labels" ||
                         entry.key() == "label_words" ||
                         entry.key() == "class_weights";
    entry = is_list && entry->empty() ? object.erase(entry) : std::next(entry);
  }
}

}  // namespace

absl::StatusOr<v1::JobSpec> ShrinkSpec(const Arguments& arguments) {
  int64_t bytes = 0;
  if (!(absl::SimpleAtoi(arguments.size, &bytes) ||
        ParseBytes(arguments.size, bytes)) ||
      bytes <= 0) {
    return FieldError(
        "--size",
        absl::StrCat("is ", Quote(arguments.size),
                     "; write bytes, or a size such as 2MB or 500KiB"),
        "INVALID_USAGE");
  }
  ASSIGN_OR_RETURN(
      v1::JobSpec spec,
      Override({},
               {"task=" + arguments.task, "model.pretrained=" + arguments.model,
                "model.pooling=auto", "data.train=" + arguments.file,
                "data.eval=" + arguments.eval,
                absl::StrCat("method.comera.target_bytes=", bytes),
                "method.comera.target_speedup=" + arguments.speedup,
                "output.weights=int8", "output.trim=true"}));
  // Its masks change in every epoch, so no teacher can answer beforehand.
  if (arguments.task != "masked_lm") spec.mutable_distillation();
  return Override(std::move(spec), arguments.overrides);
}

std::string FormatSpec(const v1::JobSpec& spec) {
  auto json = nlohmann::ordered_json::parse(ToJson(spec));
  DropEmptyLists(json);
  return json.dump(2) + "\n";
}

}  // namespace rankfold
