#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/data/vocabulary.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

using Pair = std::pair<int, int>;

std::vector<std::string> Characters(std::string_view word,
                                    std::string_view mark) {
  std::vector<std::string> characters;
  for (const char c : word) {
    if (!IsContinuationByte(c)) {
      characters.emplace_back(characters.empty() ? "" : mark);
    }
    characters.back() += c;
  }
  return characters;
}

class VocabularyBuilder {
 public:
  // `mark` starts a piece that continues a word.
  VocabularyBuilder(const WordCounts& counts, const Vocabulary& start,
                    std::string_view mark, size_t size)
      : mark_(mark), size_(size) {
    for (const std::string& token : start) Id(token);
    AddAlphabet(counts);
    for (const auto& [text, count] : counts) AddWord(text, count);
  }

  std::pair<Vocabulary, Merges> Build() && {
    Requeue();
    while (tokens_.size() < size_ && !queue_.empty()) {
      const auto [count, pair] = queue_.top();
      queue_.pop();
      if (count == pairs_[pair].count) Join(pair);
    }
    return {std::move(tokens_), std::move(merges_)};
  }

 private:
  struct Word {
    std::vector<int> pieces;
    int64_t count;
  };
  struct PairUse {
    int64_t count = 0;
    // May name a word twice, or one that no longer has the pair.
    std::vector<size_t> words;
  };

  int Id(const std::string& token) {
    const auto [entry, added] = ids_.try_emplace(token, tokens_.size());
    if (added) tokens_.push_back(token);
    return entry->second;
  }

  // If there are too many characters, the rarest are left out.
  void AddAlphabet(const WordCounts& counts) {
    std::map<std::string, int64_t> uses;
    for (const auto& [text, count] : counts) {
      for (const std::string& c : Characters(text, mark_)) uses[c] += count;
    }
    std::vector<std::pair<std::string, int64_t>> sorted(uses.begin(),
                                                        uses.end());
    std::ranges::stable_sort(sorted, std::greater(),
                             [](const auto& use) { return use.second; });
    for (const auto& [character, count] : sorted) {
      if (tokens_.size() < size_) Id(character);
    }
  }

  void AddWord(std::string_view text, int64_t count) {
    Word word{.count = count};
    for (const std::string& character : Characters(text, mark_)) {
      const auto found = ids_.find(character);
      if (found == ids_.end()) return;
      word.pieces.push_back(found->second);
    }
    if (word.pieces.size() > kMaxWordCharacters) return;
    words_.push_back(std::move(word));
    Count(words_.size() - 1, 1);
  }

  // Adds a word's pairs to the counts, or with `sign` -1 takes them away.
  void Count(size_t index, int sign) {
    const Word& word = words_[index];
    for (size_t i = 1; i < word.pieces.size(); ++i) {
      const Pair pair(word.pieces[i - 1], word.pieces[i]);
      PairUse& use = pairs_[pair];
      use.count += sign * word.count;
      if (sign > 0) use.words.push_back(index);
      changed_.insert(pair);
    }
  }

  void Join(Pair pair) {
    const int joined =
        Id(tokens_[pair.first] + tokens_[pair.second].substr(mark_.size()));
    merges_.emplace_back(tokens_[pair.first], tokens_[pair.second]);
    const auto is_pair = [&](int a, int b) { return Pair(a, b) == pair; };
    for (const size_t index : std::exchange(pairs_[pair].words, {})) {
      std::vector<int>& pieces = words_[index].pieces;
      auto at = std::ranges::adjacent_find(pieces, is_pair);
      if (at == pieces.end()) continue;
      Count(index, -1);
      for (; at != pieces.end();
           at = std::adjacent_find(at, pieces.end(), is_pair)) {
        *at = joined;
        at = pieces.erase(at + 1);
      }
      Count(index, 1);
    }
    Requeue();
  }

  // Entries whose count has changed stay in the queue, and are passed over.
  void Requeue() {
    for (const Pair& pair : changed_) {
      if (pairs_[pair].count >= 2) queue_.emplace(pairs_[pair].count, pair);
    }
    changed_.clear();
  }

  std::string_view mark_;
  size_t size_;
  Merges merges_;
  Vocabulary tokens_;
  absl::flat_hash_map<std::string, int> ids_;
  std::vector<Word> words_;
  absl::flat_hash_map<Pair, PairUse> pairs_;
  absl::flat_hash_set<Pair> changed_;
  std::priority_queue<std::pair<int64_t, Pair>> queue_;
};

}  // namespace

Vocabulary BuildVocabulary(const WordCounts& words, int size) {
  return VocabularyBuilder(words,
                           {kSpecialTokens.begin(), kSpecialTokens.end()},
                           kContinuation, size)
      .Build()
      .first;
}

std::pair<Vocabulary, Merges> BuildBytePairs(const WordCounts& words,
                                             const Vocabulary& start,
                                             int size) {
  return VocabularyBuilder(words, start, "", size).Build();
}

}  // namespace rankfold
