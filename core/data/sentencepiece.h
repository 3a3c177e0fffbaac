// The parts of a tokenizer.json that was converted from a SentencePiece model.
// That library reads only its own file, which trimming would not change and
// many models lack, and it normalises a little differently.

#ifndef RANKFOLD_CORE_DATA_SENTENCEPIECE_H_
#define RANKFOLD_CORE_DATA_SENTENCEPIECE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/json_file.h"
#include "core/data/tokenizer.h"
#include "core/data/vocabulary.h"

namespace rankfold {

// Stands for a space.
inline constexpr std::string_view kMetaspace = "\xE2\x96\x81";

// What becomes of characters that are in no token.
class UnknownText {
 public:
  UnknownText(const Vocabulary& tokens, std::optional<int32_t> unknown_id,
              bool byte_fallback);

  // Appends a token such as <0x0A> for each byte if there are all those, or
  // else the unknown one. With `fuse`, that is not repeated.
  void Append(std::string_view text, bool fuse, Ids& ids) const;

 private:
  std::optional<int32_t> unknown_id_;
  absl::flat_hash_map<char, int32_t> bytes_;
};

// Cuts a word into the tokens with the highest sum of scores.
std::shared_ptr<const SubwordModel> MakeUnigram(
    const Vocabulary& tokens, const std::vector<double>& scores,
    UnknownText unknown);

// Puts the steps of a normalizer and a pre_tokenizer before `words`. An error
// names the step that is not supported. Throws if one is malformed.
absl::StatusOr<std::shared_ptr<const SubwordModel>> WithMetaspace(
    const std::vector<Json>& normalizers, const std::vector<Json>& splitters,
    std::shared_ptr<const SubwordModel> words);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_SENTENCEPIECE_H_
