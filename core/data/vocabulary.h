#ifndef RANKFOLD_CORE_DATA_VOCABULARY_H_
#define RANKFOLD_CORE_DATA_VOCABULARY_H_

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/data/line_reader.h"

namespace rankfold {

// Tokens, in the order of their ids.
using Vocabulary = std::vector<std::string>;

// Pairs of tokens that join into one, in order of precedence.
using Merges = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::array<std::string_view, 5> kSpecialTokens = {
    "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"};

// Marks a piece that continues a word.
inline constexpr std::string_view kContinuation = "##";

// A longer word is unknown, whatever the vocabulary.
inline constexpr int kMaxWordCharacters = 100;

// Reads a `vocab.txt`, and checks that it has [UNK], [CLS] and [SEP].
absl::StatusOr<Vocabulary> ReadVocabulary(const InputFile& file);

// The content of a `vocab.txt`.
std::string FormatVocabulary(const Vocabulary& vocabulary);

// Whether it was made from text that kept its capitals.
bool IsCased(const Vocabulary& vocabulary);

// A token of several characters must occur in so many different rows, so that a
// vocabulary gives no one's data away.
inline constexpr size_t kLeastRowsOfToken = 5;

// Hashes of different rows, up to that many.
class RowSet {
 public:
  void Add(uint32_t row);
  bool full() const { return size_ == kLeastRowsOfToken; }
  std::span<const uint32_t> rows() const {
    return std::span(rows_).first(size_);
  }

 private:
  std::array<uint32_t, kLeastRowsOfToken> rows_{};
  uint32_t size_ = 0;
};

// Takes no new word once it holds about 100 MiB.
class WordCounts {
 public:
  struct Use {
    int64_t count = 0;
    RowSet rows;
  };

  // `row` is a hash of the text that has the word.
  void Add(std::string_view word, uint64_t row);
  const absl::flat_hash_map<std::string, Use>& all() const { return words_; }

 private:
  absl::flat_hash_map<std::string, Use> words_;
  size_t bytes_ = 0;
};

// Starts from single characters and joins the commonest neighbours, until there
// are `size` tokens or no pair is in enough rows. No token has more than four
// digits in a row. The result is deterministic.
Vocabulary BuildVocabulary(const WordCounts& words, int size);

// The same for BPE, whose pieces are not marked. `start` has every character.
std::pair<Vocabulary, Merges> BuildBytePairs(const WordCounts& words,
                                             const Vocabulary& start, int size);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_VOCABULARY_H_
