#include "core/data/wordpiece.h"

#include <algorithm>

#include "core/data/words.h"

namespace rankfold {

WordPiece::WordPiece(const Vocabulary& vocabulary, bool lowercase)
    : lowercase_(lowercase) {
  int32_t id = 0;
  for (const std::string& token : vocabulary) {
    if (token.starts_with(kContinuation)) {
      continuations_[token.substr(kContinuation.size())] = id++;
    } else {
      starts_[token] = id++;
    }
  }
  for (const std::string_view token : kSpecialTokens) {
    const auto found = starts_.find(token);
    if (found != starts_.end()) specials_.emplace_back(token, found->second);
  }
  unknown_ = starts_.at("[UNK]");
  begin_ = starts_.at("[CLS]");
  separator_ = starts_.at("[SEP]");
}

void WordPiece::AppendWord(std::string_view word,
                           std::vector<int32_t>& ids) const {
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

std::vector<int32_t> WordPiece::Tokenize(std::string_view text) const {
  std::vector<int32_t> ids;
  const auto append = [&](std::string_view part) {
    ForEachWord(part, lowercase_,
                [&](std::string_view word) { AppendWord(word, ids); });
  };
  // A special token in the text keeps its own id.
  for (size_t at = text.find('['); at != std::string_view::npos;) {
    const auto special = std::ranges::find_if(specials_, [&](const auto& s) {
      return text.substr(at).starts_with(s.first);
    });
    if (special == specials_.end()) {
      at = text.find('[', at + 1);
      continue;
    }
    append(text.substr(0, at));
    ids.push_back(special->second);
    text.remove_prefix(at + special->first.size());
    at = text.find('[');
  }
  append(text);
  return ids;
}

Encoding WordPiece::Encode(std::span<const std::string> texts,
                           int max_length) const {
  const bool pair = texts.size() == 2;
  std::vector<int32_t> first = Tokenize(texts[0]);
  std::vector<int32_t> second;
  if (pair) second = Tokenize(texts[1]);
  const size_t room = max_length - (pair ? 3 : 2);

  Encoding encoding;
  encoding.truncated = first.size() + second.size() > room;
  if (encoding.truncated) {
    auto& longer = first.size() > second.size() ? first : second;
    auto& shorter = &longer == &first ? second : first;
    shorter.resize(std::min(shorter.size(), room / 2));
    longer.resize(room - shorter.size());
  }
  std::vector<int32_t>& ids = encoding.ids;
  ids.push_back(begin_);
  ids.insert(ids.end(), first.begin(), first.end());
  ids.push_back(separator_);
  encoding.first_length = static_cast<int>(ids.size());
  if (pair) {
    ids.insert(ids.end(), second.begin(), second.end());
    ids.push_back(separator_);
  }
  return encoding;
}

}  // namespace rankfold
