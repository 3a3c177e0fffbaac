#include "core/data/values.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "core/data/splitter.h"

namespace rankfold {
namespace {

constexpr std::array kMissing = {"",     "-",   "?",    "na",   "n/a", "#n/a",
                                 "<na>", "nan", "null", "none", "\\n"};

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace

std::string NormaliseLabel(std::string_view label) {
  label = absl::StripAsciiWhitespace(label);
  const size_t point = label.find('.');
  if (point == std::string_view::npos) return std::string(label);
  const std::string_view whole = label.substr(0, point);
  const bool is_integer =
      IsDigits(whole.substr(whole.starts_with('-') ? 1 : 0)) &&
      label.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string(is_integer ? whole : label);
}

bool IsMissing(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  return text.size() <= 4 &&
         std::ranges::any_of(kMissing, [&](const char* marker) {
           return absl::EqualsIgnoreCase(text, marker);
         });
}

bool LooksNumeric(std::string_view text) {
  double ignored = 0;
  if (absl::SimpleAtod(text, &ignored)) return true;
  // Separators, signs, currencies and full-width digits, as people write them.
  static const auto* const pattern = new Splitter(*Splitter::Compile(
      R"(^[\s\p{Sc}(+\x{2212}-]*\p{Nd}[\p{Nd}\p{Zs}.,'\x{FF0E}]*+[\s\p{Sc}%)-]*$)"));
  return pattern->Matches(text);
}

absl::StatusOr<double> ParseNumber(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  double number = 0;
  if (absl::SimpleAtod(text, &number) && std::isfinite(number)) return number;
  // 1,234 may be a thousand or one; 0,234 and 1,23 may not.
  const size_t comma = text.find(',');
  const bool ambiguous = comma + 4 == text.size() && comma <= 4 &&
                         !text.starts_with("0,") && !text.starts_with("-0,");
  if (!ambiguous &&
      absl::SimpleAtod(absl::StrReplaceAll(text, {{",", "."}, {"\u2212", "-"}}),
                       &number) &&
      std::isfinite(number)) {
    return number;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text),
      " is not a plain, finite number; write it like 1234.5, "
      "leave it empty, or list the column in data.categorical_columns"));
}

bool MayBeThousands(std::string_view text) {
  static const auto* const pattern =
      new Splitter(*Splitter::Compile(R"(^-?[1-9]\d{0,2}\.\d{3}$)"));
  return pattern->Matches(text);
}

}  // namespace rankfold
