#ifndef RANKFOLD_CORE_DATA_WORDS_H_
#define RANKFOLD_CORE_DATA_WORDS_H_

#include <string_view>

#include "absl/functional/function_ref.h"

namespace rankfold {

// Splits valid UTF-8 as Hugging Face's BertNormalizer and BertPreTokenizer do:
// control characters go, and each punctuation mark or CJK character is a word.
// `lowercase` also strips accents.
void ForEachWord(std::string_view text, bool lowercase,
                 absl::FunctionRef<void(std::string_view)> visit);

inline bool IsContinuationByte(char c) { return (c & 0xC0) == 0x80; }

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_WORDS_H_
