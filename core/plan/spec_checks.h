#ifndef RANKFOLD_CORE_PLAN_SPEC_CHECKS_H_
#define RANKFOLD_CORE_PLAN_SPEC_CHECKS_H_

#include <limits>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/json.h"
#include "rankfold/v1/spec.pb.h"

// Generated accessors cannot be passed around, so this has to be a macro.
#define SET_DEFAULT(message, field, value) \
  if (!(message).has_##field()) (message).set_##field(value)

namespace rankfold {

// As a lower limit: anything above 0.
inline constexpr double kTiny = std::numeric_limits<double>::min();

// The usual checks of a spec's fields. Each notes its fault and goes on.
class SpecChecks {
 public:
  // `errors` must outlive this.
  SpecChecks(v1::Task task, FieldErrors& errors)
      : task_(task), errors_(errors) {}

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

 protected:
  v1::Task task_;
  FieldErrors& errors_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_SPEC_CHECKS_H_
