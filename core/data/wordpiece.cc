#include "core/data/wordpiece.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

class WordPiece : public SubwordModel {
 public:
  WordPiece(const Vocabulary& vocabulary, int32_t unknown_id, Casing casing)
      : casing_(casing), unknown_(unknown_id) {
    int32_t id = 0;
    for (const std::string& token : vocabulary) {
      if (token.starts_with(kContinuation)) {
        continuations_[token.substr(kContinuation.size())] = id++;
      } else {
        starts_[token] = id++;
      }
    }
  }

  void Append(std::string_view text, Ids& ids) const override {
    ForEachWord(text, casing_,
                [&](std::string_view word) { AppendWord(word, ids); });
  }

  std::string Normalise(std::string_view text) const override {
    return NormaliseAsBert(text, casing_);
  }

 private:
  void AppendWord(std::string_view word, Ids& ids) const {
    const size_t start = ids.size();
    bool known =
        std::ssize(word) - std::ranges::count_if(word, IsContinuationByte) <=
        kMaxWordCharacters;
    while (known && !word.empty()) {
      const auto& pieces = ids.size() == start ? starts_ : continuations_;
      known = false;
      for (size_t length = word.size(); length > 0 && !known; --length) {
        const auto found = pieces.find(word.substr(0, length));
        known = found != pieces.end();
        if (!known) continue;
        ids.push_back(found->second);
        word.remove_prefix(length);
      }
    }
    if (known) return;
    ids.resize(start);
    ids.push_back(unknown_);
  }

  Casing casing_;
  int32_t unknown_;
  absl::flat_hash_map<std::string, int32_t> starts_;
  // Without their "##".
  absl::flat_hash_map<std::string, int32_t> continuations_;
};

}  // namespace

std::shared_ptr<const SubwordModel> MakeWordPiece(const Vocabulary& vocabulary,
                                                  int32_t unknown_id,
                                                  Casing casing) {
  return std::make_shared<WordPiece>(vocabulary, unknown_id, casing);
}

Tokenizer BertTokenizer(const Vocabulary& vocabulary, Casing casing) {
  Tokenizer tokenizer{.tokens = vocabulary};
  for (const std::string_view token : kSpecialTokens) {
    // Of two equal lines, the later counts.
    const auto found = std::find(vocabulary.rbegin(), vocabulary.rend(), token);
    if (found == vocabulary.rend()) continue;
    tokenizer.added.push_back(
        {std::string(token),
         static_cast<int32_t>(vocabulary.rend() - found - 1)});
  }
  const Ids separator = {*tokenizer.Special({"[SEP]"})};
  tokenizer.frame = {
      {*tokenizer.Special({"[CLS]"})}, separator, separator, separator, 1};
  tokenizer.unknown_id = tokenizer.Special({"[UNK]"});
  tokenizer.model = MakeWordPiece(vocabulary, *tokenizer.unknown_id, casing);
  tokenizer.IndexAddedTokens();
  return tokenizer;
}

}  // namespace rankfold
