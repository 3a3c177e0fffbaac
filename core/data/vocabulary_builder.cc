#include <algorithm>
#include <map>
#include <optional>
#include <queue>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "core/data/vocabulary.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

using Pair = std::pair<int, int>;

// Pairs are learned from the commonest words, up to so many characters.
constexpr size_t kMostLearnedCharacters = 500'000;

// More than a year has.
bool HasLongNumber(std::string_view token) {
  int run = 0;
  return std::ranges::any_of(token, [&](char c) {
    run = absl::ascii_isdigit(c) ? run + 1 : 0;
    return run > 4;
  });
}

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
    std::vector<const std::pair<const std::string, WordCounts::Use>*> sorted;
    for (const auto& word : counts.all()) sorted.push_back(&word);
    // Among equals, the order of the alphabet would favour its start.
    std::ranges::sort(sorted, {}, [](const auto* word) {
      return std::pair(-word->second.count, HashText(word->first));
    });
    for (size_t i = 0;
         i < sorted.size() && characters_ < kMostLearnedCharacters; ++i) {
      AddWord(sorted[i]->first, sorted[i]->second);
    }
  }

  std::pair<Vocabulary, Merges> Build() && {
    Requeue();
    while (tokens_.size() < size_ && !queue_.empty()) {
      const auto [count, pair] = queue_.top();
      queue_.pop();
      if (count == pairs_[pair].count && MayJoin(pair)) Join(pair);
    }
    return {std::move(tokens_), std::move(merges_)};
  }

 private:
  struct Word {
    std::vector<int> pieces;
    int64_t count;
    const RowSet* rows;
  };
  struct PairUse {
    int64_t count = 0;
    // May name a word twice, or one that no longer has the pair.
    std::vector<uint32_t> words;
  };

  int Id(const std::string& token) {
    const auto [entry, added] = ids_.try_emplace(token, tokens_.size());
    if (added) tokens_.push_back(token);
    return entry->second;
  }

  // If there are too many characters, the rarest are left out.
  void AddAlphabet(const WordCounts& counts) {
    std::map<std::string, int64_t> uses;
    for (const auto& [text, use] : counts.all()) {
      for (const std::string& c : Characters(text, mark_)) uses[c] += use.count;
    }
    std::vector<std::pair<std::string, int64_t>> sorted(uses.begin(),
                                                        uses.end());
    std::ranges::stable_sort(sorted, std::greater(),
                             [](const auto& use) { return use.second; });
    for (const auto& [character, count] : sorted) {
      if (tokens_.size() < size_) Id(character);
    }
  }

  void AddWord(std::string_view text, const WordCounts::Use& use) {
    Word word{.count = use.count, .rows = &use.rows};
    for (const std::string& character : Characters(text, mark_)) {
      const auto found = ids_.find(character);
      if (found == ids_.end()) return;
      word.pieces.push_back(found->second);
    }
    characters_ += word.pieces.size();
    words_.push_back(std::move(word));
    Count(words_.size() - 1, 1);
  }

  // Adds a word's pairs to the counts, or with `sign` -1 takes them away. After
  // a join, only the pairs with `joined` are new.
  void Count(size_t index, int sign, std::optional<int> joined = {}) {
    const Word& word = words_[index];
    for (size_t i = 1; i < word.pieces.size(); ++i) {
      const Pair pair(word.pieces[i - 1], word.pieces[i]);
      PairUse& use = pairs_[pair];
      use.count += sign * word.count;
      if (sign > 0 &&
          (!joined || pair.first == joined || pair.second == joined)) {
        use.words.push_back(index);
      }
      changes_[pair] += sign * word.count;
    }
  }

  std::string Joined(Pair pair) const {
    return tokens_[pair.first] + tokens_[pair.second].substr(mark_.size());
  }

  bool MayJoin(Pair pair) {
    if (HasLongNumber(Joined(pair))) return false;
    RowSet rows;
    for (const size_t index : pairs_[pair].words) {
      const Word& word = words_[index];
      if (std::ranges::search(word.pieces, std::array{pair.first, pair.second})
              .empty()) {
        continue;
      }
      for (const uint32_t row : word.rows->rows()) rows.Add(row);
      if (rows.full()) return true;
    }
    return false;
  }

  void Join(Pair pair) {
    const int joined = Id(Joined(pair));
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
      Count(index, 1, joined);
    }
    Requeue();
  }

  // Entries whose count has changed stay in the queue, and are passed over.
  void Requeue() {
    for (const auto& [pair, change] : changes_) {
      const int64_t count = pairs_[pair].count;
      if (change != 0 && std::cmp_greater_equal(count, kLeastRowsOfToken)) {
        queue_.emplace(count, pair);
      }
      if (count == 0) pairs_.erase(pair);
    }
    changes_ = {};
  }

  std::string_view mark_;
  size_t size_;
  Merges merges_;
  Vocabulary tokens_;
  absl::flat_hash_map<std::string, int> ids_;
  std::vector<Word> words_;
  absl::flat_hash_map<Pair, PairUse> pairs_;
  absl::flat_hash_map<Pair, int64_t> changes_;
  size_t characters_ = 0;
  std::priority_queue<std::pair<int64_t, Pair>> queue_;
};

}  // namespace

void RowSet::Add(uint32_t row) {
  if (!full() && std::ranges::count(rows(), row) == 0) rows_[size_++] = row;
}

void WordCounts::Add(std::string_view word, uint64_t row) {
  constexpr size_t kMostBytes = 100 << 20;
  constexpr size_t kBytesOfEntry = 120;
  // WordPiece knows no longer word. For BPE, its start will do.
  size_t end = 0;
  for (int count = 0; end < word.size() && (IsContinuationByte(word[end]) ||
                                            ++count <= kMaxWordCharacters);) {
    ++end;
  }
  word = word.substr(0, end);
  auto found = words_.find(word);
  if (found == words_.end()) {
    if (bytes_ > kMostBytes) return;
    bytes_ += kBytesOfEntry + word.size();
    found = words_.try_emplace(word).first;
  }
  ++found->second.count;
  found->second.rows.Add(static_cast<uint32_t>(row));
}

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
