#include "core/data/words.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"

namespace rankfold {
namespace {

bool IsCjk(int32_t code) {
  constexpr std::array<std::pair<int32_t, int32_t>, 7> kRanges = {
      {{0x3400, 0x4DBF},
       {0x4E00, 0x9FFF},
       {0xF900, 0xFAFF},
       {0x20000, 0x2A6DF},
       {0x2A700, 0x2B81F},
       {0x2B920, 0x2CEAF},
       {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(kRanges, [&](const auto& range) {
    return code >= range.first && code <= range.second;
  });
}

bool IsPunctuation(int32_t code) {
  if (code < 0x80) return absl::ascii_ispunct(code);
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

// Calls visit(character) for each that BertNormalizer leaves, but without its
// spaces around CJK characters.
template <typename Visit>
void ForEachNormalised(std::string_view text, Casing casing,
                       const Visit& visit) {
  const auto lower = [&](int32_t code) {
    visit(casing.lowercase ? utf8proc_tolower(code) : code);
    // The one letter whose lower case is two characters.
    if (casing.lowercase && code == 0x130) visit(0x307);
  };
  while (!text.empty()) {
    if (absl::ascii_isgraph(text.front()) || text.front() == ' ') {
      visit(casing.lowercase ? absl::ascii_tolower(text.front())
                             : text.front());
      text.remove_prefix(1);
      continue;
    }
    int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                         static_cast<utf8proc_ssize_t>(text.size()), &code);
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    const auto category = utf8proc_category(code);
    if (code == '\t' || code == '\n' || code == '\r' ||
        (category >= UTF8PROC_CATEGORY_ZS &&
         category <= UTF8PROC_CATEGORY_ZP)) {
      visit(' ');
      continue;
    }
    if (length <= 0 || code == 0xFFFD || category == UTF8PROC_CATEGORY_CC ||
        category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO) {
      continue;
    }
    std::array<int32_t, 8> parts = {code};
    const auto count =
        casing.strip_accents
            ? utf8proc_decompose_char(code, parts.data(), parts.size(),
                                      UTF8PROC_DECOMPOSE, nullptr)
            : 1;
    for (int i = 0; i < count; ++i) {
      if (!casing.strip_accents ||
          utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN) {
        lower(parts[i]);
      }
    }
  }
}

void AppendCharacter(int32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  std::array<uint8_t, 4> bytes;
  text.append(bytes.begin(),
              bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

}  // namespace

void ForEachWord(std::string_view text, Casing casing,
                 absl::FunctionRef<void(std::string_view)> visit) {
  std::string word;
  const auto end_word = [&] {
    if (!word.empty()) visit(word);
    word.clear();
  };
  ForEachNormalised(text, casing, [&](int32_t code) {
    const bool alone =
        code == ' ' || IsPunctuation(code) || (code >= 0x80 && IsCjk(code));
    if (alone) end_word();
    if (code != ' ') AppendCharacter(code, word);
    if (alone) end_word();
  });
  end_word();
}

std::string NormaliseAsBert(std::string_view text, Casing casing) {
  std::string normalised;
  ForEachNormalised(text, casing, [&](int32_t code) {
    if (IsCjk(code)) normalised += ' ';
    AppendCharacter(code, normalised);
    if (IsCjk(code)) normalised += ' ';
  });
  return normalised;
}

std::string FoldUnicode(const std::string& text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) {
    return absl::AsciiStrToLower(text);
  }
  const std::unique_ptr<uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const uint8_t*>(text.c_str())),
      std::free);
  return folded == nullptr ? text : reinterpret_cast<const char*>(folded.get());
}

bool IsPunctuationMark(std::string_view word) {
  int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(word.data()),
                   static_cast<utf8proc_ssize_t>(word.size()), &code);
  return code > 0 && IsPunctuation(code);
}

}  // namespace rankfold
