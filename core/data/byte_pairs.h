#ifndef RANKFOLD_CORE_DATA_BYTE_PAIRS_H_
#define RANKFOLD_CORE_DATA_BYTE_PAIRS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/sentencepiece.h"
#include "core/data/splitter.h"
#include "core/data/tokenizer.h"
#include "core/data/vocabulary.h"

namespace rankfold {

// Writes each byte as the printable character that byte-level vocabularies use.
std::string ToByteAlphabet(std::string_view bytes);
// The inverse. Any other character stays as it is.
std::string FromByteAlphabet(std::string_view token);

struct BytePairOptions {
  // Whether text is first put in Unicode's form NFC.
  bool compose = false;
  // Applied in turn, before the rest.
  std::vector<Splitter> splitters;
  // Whether each piece gets a leading space, if it has none.
  bool add_space = false;
  // Whether pieces are then cut into kByteLevelWords.
  bool split_words = true;
  // Whether a word that is a token is taken whole, whatever the merges say.
  bool whole_words = false;
  // For a byte that the vocabulary lacks. Without one, the byte is left out.
  std::optional<int32_t> unknown_id;
  // If set, the text is one word, whose merges start from its characters and
  // not from bytes. This takes those that are no token.
  std::optional<UnknownText> characters;
  bool fuses_unknown = false;
};

// BPE. `merges` are in order of precedence.
absl::StatusOr<std::shared_ptr<const SubwordModel>> MakeBytePairs(
    const Vocabulary& vocabulary, const Merges& merges,
    BytePairOptions options);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_BYTE_PAIRS_H_
