#include "common/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace rankfold {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// Also those that reorder or break a line. Joiners, which scripts need, are
// not.
bool IsControl(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_CC || code == 0x61C ||
         code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

// The length of the first character, or 1 with a `code` of -1.
size_t FirstCharacter(std::string_view text, int32_t& code) {
  return std::max<utf8proc_ssize_t>(
      1, utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                          static_cast<utf8proc_ssize_t>(text.size()), &code));
}

}  // namespace

std::string PrintableJson(std::string_view json) {
  std::string out;
  out.reserve(json.size());
  while (!json.empty()) {
    int32_t code = 0;
    const size_t length = FirstCharacter(json, code);
    if (code >= 0x7F && IsControl(code)) {
      absl::StrAppendFormat(&out, "\\u%04x", code);
    } else {
      out += json.substr(0, length);
    }
    json.remove_prefix(length);
  }
  return out;
}

std::string Printable(std::string_view text, size_t limit) {
  std::string out;
  while (!text.empty()) {
    if (out.size() >= limit) return out + "...";
    int32_t code = 0;
    const size_t length = FirstCharacter(text, code);
    if (code < 0 || IsControl(code)) {
      for (const char byte : text.substr(0, length)) {
        absl::StrAppendFormat(&out, "\\x%02x", static_cast<uint8_t>(byte));
      }
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return out;
}

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", Printable(text, 60), "\"");
}

std::string QuoteList(const std::vector<std::string>& items) {
  constexpr size_t kShown = 16;
  std::string out;
  for (size_t i = 0; i < std::min(items.size(), kShown); ++i) {
    absl::StrAppend(&out, i == 0 ? "" : ", ", Quote(items[i]));
  }
  if (items.size() > kShown) {
    absl::StrAppend(&out, " and ", items.size() - kShown, " more");
  }
  return out;
}

const std::string* Nearest(std::string_view word,
                           const std::vector<std::string>& choices) {
  constexpr size_t kCompared = 100;
  const std::string lower = absl::AsciiStrToLower(word.substr(0, kCompared));
  const std::string* nearest = nullptr;
  size_t best = std::clamp<size_t>(lower.size() / 3, 1, 3) + 1;
  // Two letters may have changed places.
  if (lower.size() > 3) best = std::max<size_t>(best, 3);
  for (const std::string& choice : choices) {
    const size_t distance =
        EditDistance(lower, absl::AsciiStrToLower(choice.substr(0, kCompared)));
    if (distance < best) {
      best = distance;
      nearest = &choice;
    }
  }
  return nearest;
}

std::string Suggest(std::string_view word,
                    const std::vector<std::string>& choices) {
  if (const std::string* nearest = Nearest(word, choices)) {
    return absl::StrCat("did you mean ", Quote(*nearest), "?");
  }
  if (choices.empty()) return "remove it";
  return absl::StrCat("choose from ", QuoteList(choices));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.1f %s", value, kUnits[unit]);
}

std::string FormatCount(int64_t count) {
  std::string digits = absl::StrCat(count);
  const size_t first = count < 0 ? 1 : 0;
  for (size_t end = digits.size(); end > first + 3; end -= 3) {
    digits.insert(end - 3, ",");
  }
  return digits;
}

std::string FormatSeconds(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return absl::StrCat(whole, "s");
  if (whole < 3600) return absl::StrFormat("%dm%02ds", whole / 60, whole % 60);
  return absl::StrFormat("%dh%02dm", whole / 3600, whole / 60 % 60);
}

}  // namespace rankfold
