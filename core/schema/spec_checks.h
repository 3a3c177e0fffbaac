#ifndef RANKFOLD_CORE_SCHEMA_SPEC_CHECKS_H_
#define RANKFOLD_CORE_SCHEMA_SPEC_CHECKS_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/json.h"
#include "rankfold/v1/spec.pb.h"

// Generated accessors cannot be passed around, so this has to be a macro.
#define SET_DEFAULT(message, field, value) \
  if (!(message).has_##field()) (message).set_##field(value)

namespace rankfold {

inline constexpr int64_t kMaxSteps = 1'000'000'000;

// One CUDA Graph holds all micro-batches of a step.
inline constexpr int kMaxMicroBatches = 1024;

// As a lower limit: anything above 0.
inline constexpr double kTiny = std::numeric_limits<double>::min();

// The usual checks of a spec's fields. Each notes its fault and goes on.
class SpecChecks {
 public:
  // `errors` must outlive this.
  SpecChecks(v1::Task task, FieldErrors& errors)
      : task_(task), errors_(errors) {}

  void Refuse(std::string_view field, std::string_view problem) {
    errors_.Add(field, problem);
  }

  void RefuseIf(bool clash, std::string_view field, std::string_view problem) {
    if (clash) Refuse(field, problem);
  }

  void Known(std::string_view field, bool known) {
    if (!known) {
      errors_.Add(field, "this server does not know the value; upgrade it");
    }
  }

  void Unused(std::string_view field, bool given, std::string_view when = "") {
    if (!given) return;
    errors_.Add(field,
                absl::StrCat("has no effect ",
                             when.empty() ? "for " + ShortName(task_) : when,
                             "; remove it"));
  }

  // Every key that is set in `message` and is not among `used`. So a new key
  // needs no change where it does not apply.
  void UnusedExcept(std::string_view section,
                    const google::protobuf::Message& message,
                    const std::vector<std::string_view>& used,
                    std::string_view when = "") {
    std::vector<const google::protobuf::FieldDescriptor*> given;
    message.GetReflection()->ListFields(message, &given);
    for (const auto* field : given) {
      Unused(absl::StrCat(section, ".", field->name()),
             std::ranges::count(used, field->name()) == 0, when);
    }
  }

  void Divides(std::string_view field, int part, std::string_view whole_field,
               int whole) {
    if (part <= 0 || whole % part == 0) return;
    errors_.Add(field, absl::StrCat(part, " does not divide ", whole_field,
                                    " (", whole, "); choose a divisor"));
  }

  void Whole(std::string_view field, int64_t value, int64_t low, int64_t high) {
    if (value >= low && value <= high) return;
    errors_.Add(
        field, absl::StrCat("is ", value, "; choose from ", low, " to ", high));
  }

  void Real(std::string_view field, double value, double low, double high) {
    if (value >= low && value <= high) return;
    errors_.Add(field, absl::StrCat("is ", value, "; choose a number ",
                                    low == kTiny ? "above 0, up"
                                                 : absl::StrCat("from ", low),
                                    " to ", high));
  }

 private:
  v1::Task task_;
  FieldErrors& errors_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_SPEC_CHECKS_H_
