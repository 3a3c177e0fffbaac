#include "core/data/words.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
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

class WordSplitter {
 public:
  WordSplitter(bool lowercase, absl::FunctionRef<void(std::string_view)> visit)
      : lowercase_(lowercase), visit_(visit) {}

  void Split(std::string_view text) {
    while (!text.empty()) {
      if (absl::ascii_isalnum(text.front())) {
        word_ += lowercase_ ? absl::ascii_tolower(text.front()) : text.front();
        text.remove_prefix(1);
        continue;
      }
      int32_t code = 0;
      const auto length =
          utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                           static_cast<utf8proc_ssize_t>(text.size()), &code);
      if (length > 0) Take(code);
      text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    }
    EndWord();
  }

 private:
  void Take(int32_t code) {
    const auto category = utf8proc_category(code);
    if (code == '\t' || code == '\n' || code == '\r' ||
        (category >= UTF8PROC_CATEGORY_ZS &&
         category <= UTF8PROC_CATEGORY_ZP)) {
      EndWord();
      return;
    }
    if (code == 0xFFFD || category == UTF8PROC_CATEGORY_CC ||
        category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO) {
      return;
    }
    if (!lowercase_) {
      Append(code);
      return;
    }
    std::array<int32_t, 8> parts;
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    for (int i = 0; i < count; ++i) {
      if (utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN) {
        Append(utf8proc_tolower(parts[i]));
      }
    }
  }

  void Append(int32_t code) {
    const bool alone = IsPunctuation(code) || IsCjk(code);
    if (alone) EndWord();
    std::array<uint8_t, 4> bytes;
    word_.append(bytes.begin(),
                 bytes.begin() + utf8proc_encode_char(code, bytes.data()));
    if (alone) EndWord();
  }

  void EndWord() {
    if (!word_.empty()) visit_(word_);
    word_.clear();
  }

  bool lowercase_;
  absl::FunctionRef<void(std::string_view)> visit_;
  std::string word_;
};

}  // namespace

void ForEachWord(std::string_view text, bool lowercase,
                 absl::FunctionRef<void(std::string_view)> visit) {
  WordSplitter(lowercase, visit).Split(text);
}

}  // namespace rankfold
