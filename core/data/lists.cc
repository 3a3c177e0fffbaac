#include "core/data/lists.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace rankfold {
namespace {

// Takes what follows a backslash off `text`.
std::optional<int32_t> TakeEscape(std::string_view& text) {
  if (text.empty()) return std::nullopt;
  const char kind = text.front();
  text.remove_prefix(1);
  const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  if (digits == 0) {
    const size_t named = std::string_view("bfnrt").find(kind);
    if (named != std::string_view::npos) return "\b\f\n\r\t"[named];
    return absl::ascii_isascii(kind) ? std::optional<int32_t>(kind)
                                     : std::nullopt;
  }
  int32_t code = 0;
  if (text.size() < digits ||
      !absl::SimpleHexAtoi(text.substr(0, digits), &code)) {
    return std::nullopt;
  }
  text.remove_prefix(digits);
  // JSON writes a rare character as two halves.
  int32_t low = 0;
  if ((code & ~0x3FF) == 0xD800 && text.size() >= 6 &&
      text.starts_with("\\u") && absl::SimpleHexAtoi(text.substr(2, 4), &low)) {
    code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    text.remove_prefix(6);
  }
  return utf8proc_codepoint_valid(code) ? std::optional(code) : std::nullopt;
}

std::optional<std::string> TakeQuoted(std::string_view& text) {
  const char quote = text.front();
  text.remove_prefix(1);
  std::string item;
  while (!text.empty()) {
    const char c = text.front();
    text.remove_prefix(1);
    if (c == quote) return item;
    if (c != '\\') {
      item += c;
      continue;
    }
    const std::optional<int32_t> code = TakeEscape(text);
    if (!code) break;
    std::array<uint8_t, 4> bytes{};
    item.append(bytes.begin(),
                bytes.begin() + utf8proc_encode_char(*code, bytes.data()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<std::string>> ParseList(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&text, "[") || !absl::ConsumeSuffix(&text, "]")) {
    return std::nullopt;
  }
  // NumPy writes no commas.
  const char* ends = absl::StrContains(text, ',') ? "," : " \t\r\n";
  std::vector<std::string> items;
  while (true) {
    text.remove_prefix(
        std::min(text.find_first_not_of(", \t\r\n"), text.size()));
    if (text.empty()) return items;
    if (text.front() == '[' || text.front() == '{') return std::nullopt;
    if (text.front() == '"' || text.front() == '\'') {
      std::optional<std::string> item = TakeQuoted(text);
      if (!item) return std::nullopt;
      items.push_back(*std::move(item));
      continue;
    }
    const std::string_view item = text.substr(0, text.find_first_of(ends));
    // With that, NumPy leaves most of a long array out.
    if (item == "...") return std::nullopt;
    items.emplace_back(absl::StripAsciiWhitespace(item));
    text.remove_prefix(item.size());
  }
}

}  // namespace rankfold
