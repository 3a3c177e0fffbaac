#ifndef RANKFOLD_CORE_DATA_WORDS_H_
#define RANKFOLD_CORE_DATA_WORDS_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace rankfold {

struct Casing {
  bool lowercase = false;
  bool strip_accents = lowercase;
};

// Splits valid UTF-8 as Hugging Face's BertNormalizer and BertPreTokenizer do:
// control characters go, and each punctuation mark or CJK character is a word.
void ForEachWord(std::string_view text, Casing casing,
                 absl::FunctionRef<void(std::string_view)> visit);

// What that normalizer alone makes of the text.
std::string NormaliseAsBert(std::string_view text, Casing casing);

// Without differences of case, width or Unicode form.
std::string FoldUnicode(const std::string& text);

// For one of those words.
bool IsPunctuationMark(std::string_view word);

inline bool IsContinuationByte(char c) { return (c & 0xC0) == 0x80; }

// The bytes of the character that starts `text`, which is not empty.
inline size_t CharacterBytes(std::string_view text) {
  size_t bytes = 1;
  while (bytes < text.size() && IsContinuationByte(text[bytes])) ++bytes;
  return bytes;
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_WORDS_H_
