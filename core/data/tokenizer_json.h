// Hugging Face's tokenizer.json.

#ifndef RANKFOLD_CORE_DATA_TOKENIZER_JSON_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_JSON_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/data/tokenizer.h"
#include "core/data/vocabulary.h"

namespace rankfold {

// WordPiece or byte-level BPE. Any other component is refused by name.
absl::StatusOr<Tokenizer> ReadTokenizerJson(std::string_view name,
                                            std::string_view text);

// Byte-level BPE of at most `size` tokens, from words in the byte alphabet.
// With no words, each byte is a token. A text starts with <s>, and for an
// `encoder` ends with </s>.
std::string BuildTokenizerJson(const WordCounts& words, int size, bool encoder);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_JSON_H_
