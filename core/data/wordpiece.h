#ifndef RANKFOLD_CORE_DATA_WORDPIECE_H_
#define RANKFOLD_CORE_DATA_WORDPIECE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/data/vocabulary.h"

namespace rankfold {

struct Encoding {
  // [CLS] first [SEP], and for a pair, second [SEP].
  std::vector<int32_t> ids;
  // The number of tokens of type 0.
  int first_length = 0;
  bool truncated = false;
};

// Gives the ids of Hugging Face's BertTokenizerFast. Thread-safe.
class WordPiece {
 public:
  // `vocabulary` has [UNK], [CLS] and [SEP].
  WordPiece(const Vocabulary& vocabulary, bool lowercase);

  // One text or a pair. A pair is cut from its longer text first.
  Encoding Encode(std::span<const std::string> texts, int max_length) const;

  int32_t unknown_id() const { return unknown_; }

 private:
  std::vector<int32_t> Tokenize(std::string_view text) const;
  void AppendWord(std::string_view word, std::vector<int32_t>& ids) const;

  bool lowercase_;
  absl::flat_hash_map<std::string, int32_t> starts_;
  // Without their "##".
  absl::flat_hash_map<std::string, int32_t> continuations_;
  std::vector<std::pair<std::string_view, int32_t>> specials_;
  int32_t unknown_;
  int32_t begin_;
  int32_t separator_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_WORDPIECE_H_
