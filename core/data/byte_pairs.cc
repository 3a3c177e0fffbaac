#include "core/data/byte_pairs.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <queue>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

constexpr int32_t kNone = -1;

// Printable Latin-1 stands for itself, and the rest follow from U+0100.
const std::array<std::string, 256>& Alphabet() {
  static const auto* const alphabet = [] {
    auto* letters = new std::array<std::string, 256>();
    for (int byte = 0, next = 256; byte < 256; ++byte) {
      const bool printable =
          (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      std::array<uint8_t, 4> bytes;
      (*letters)[byte].assign(
          bytes.begin(),
          bytes.begin() +
              utf8proc_encode_char(printable ? byte : next++, bytes.data()));
    }
    return letters;
  }();
  return *alphabet;
}

std::string Composed(std::string_view text) {
  uint8_t* mapped = nullptr;
  const auto length = utf8proc_map(
      reinterpret_cast<const uint8_t*>(text.data()),
      static_cast<utf8proc_ssize_t>(text.size()), &mapped,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  std::string result =
      length < 0 ? std::string(text) : std::string(mapped, mapped + length);
  std::free(mapped);
  return result;
}

class BytePairs : public SubwordModel {
 public:
  BytePairs(const Vocabulary& vocabulary, BytePairOptions options)
      : options_(std::move(options)),
        words_(*Splitter::Compile(kByteLevelWords)) {
    for (const std::string& token : vocabulary) ids_[token] = size_++;
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = ids_.find(Alphabet()[byte]);
      byte_ids_[byte] = found != ids_.end()
                            ? found->second
                            : options_.unknown_id.value_or(kNone);
    }
  }

  absl::Status AddMerge(const std::string& left, const std::string& right) {
    if (!ids_.contains(left) || !ids_.contains(right) ||
        !ids_.contains(left + right)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the merge of ", Quote(left), " and ", Quote(right),
                       " with a token that is not in the vocabulary"));
    }
    merges_[{ids_[left], ids_[right]}] = {next_rank_++, ids_[left + right]};
    return absl::OkStatus();
  }

  void Append(std::string_view text, Ids& ids) const override {
    if (text.empty()) return;
    if (options_.characters) return AppendWord(text, ids);
    AppendPiece(options_.compose ? std::string_view(Composed(text)) : text, 0,
                ids);
  }

  std::string Normalise(std::string_view text) const override {
    return options_.compose ? Composed(text) : std::string(text);
  }

  std::optional<int> BytesOf(std::string_view token) const override {
    if (options_.characters) return std::nullopt;
    return std::ssize(token) - std::ranges::count_if(token, IsContinuationByte);
  }

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  void AppendPiece(std::string_view text, size_t stage, Ids& ids) const {
    if (stage < options_.splitters.size()) {
      options_.splitters[stage].Split(text, [&](std::string_view piece) {
        AppendPiece(piece, stage + 1, ids);
      });
    } else if (options_.add_space && !text.starts_with(' ')) {
      AppendPiece(absl::StrCat(" ", text), stage, ids);
    } else if (options_.split_words &&
               (!merges_.empty() || options_.whole_words)) {
      words_.Split(text, [&](std::string_view word) { AppendWord(word, ids); });
    } else {
      AppendWord(text, ids);
    }
  }

  Ids Unmerged(std::string_view word) const {
    Ids ids;
    if (!options_.characters) {
      for (const uint8_t byte : word) {
        if (byte_ids_[byte] != kNone) ids.push_back(byte_ids_[byte]);
      }
      return ids;
    }
    while (!word.empty()) {
      const std::string_view character = word.substr(0, CharacterBytes(word));
      if (const auto found = ids_.find(character); found != ids_.end()) {
        ids.push_back(found->second);
      } else {
        options_.characters->Append(character, options_.fuses_unknown, ids);
      }
      word.remove_prefix(character.size());
    }
    return ids;
  }

  // A queue and a linked list keep a very long word from taking quadratic time.
  void AppendWord(std::string_view word, Ids& ids) const {
    if (options_.whole_words) {
      if (const auto found = ids_.find(
              options_.characters ? std::string(word) : ToByteAlphabet(word));
          found != ids_.end()) {
        ids.push_back(found->second);
        return;
      }
    }
    struct Symbol {
      int32_t id, previous, next;
    };
    std::vector<Symbol> symbols;
    for (const int32_t id : Unmerged(word)) {
      const auto at = static_cast<int32_t>(symbols.size());
      symbols.push_back({id, at - 1, at + 1});
    }
    const auto size = static_cast<int32_t>(symbols.size());
    const auto merge_at = [&](int32_t at) -> const Merge* {
      if (at < 0 || symbols[at].next >= size) return nullptr;
      const auto found =
          merges_.find({symbols[at].id, symbols[symbols[at].next].id});
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<int32_t, int32_t>;  // A rank and a place.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>>
        queue;
    const auto offer = [&](int32_t at) {
      if (const Merge* merge = merge_at(at)) queue.emplace(merge->rank, at);
    };
    for (int32_t at = 0; at < size; ++at) offer(at);
    while (!queue.empty()) {
      const auto [rank, at] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(at);
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& gone = symbols[symbols[at].next];
      symbols[at].id = merge->id;
      symbols[at].next = gone.next;
      gone.id = kNone;
      if (gone.next < size) symbols[gone.next].previous = at;
      offer(symbols[at].previous);
      offer(at);
    }
    for (int32_t at = 0; at < size; at = symbols[at].next) {
      ids.push_back(symbols[at].id);
    }
  }

  BytePairOptions options_;
  Splitter words_;
  int32_t size_ = 0;
  int32_t next_rank_ = 0;
  absl::flat_hash_map<std::string, int32_t> ids_;
  std::array<int32_t, 256> byte_ids_{};
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
};

}  // namespace

std::string ToByteAlphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += Alphabet()[static_cast<uint8_t>(byte)];
  return text;
}

std::string FromByteAlphabet(std::string_view token) {
  static const auto* const bytes = [] {
    auto* all = new absl::flat_hash_map<std::string_view, char>();
    for (int byte = 0; byte < 256; ++byte) {
      (*all)[Alphabet()[byte]] = static_cast<char>(byte);
    }
    return all;
  }();
  std::string text;
  while (!token.empty()) {
    const auto found = bytes->find(token.substr(0, 2));
    const bool two = found != bytes->end();
    text += two ? found->second : token[0];
    token.remove_prefix(two ? found->first.size() : 1);
  }
  return text;
}

absl::StatusOr<std::shared_ptr<const SubwordModel>> MakeBytePairs(
    const Vocabulary& vocabulary, const Merges& merges,
    BytePairOptions options) {
  auto model = std::make_shared<BytePairs>(vocabulary, std::move(options));
  for (const auto& [left, right] : merges) {
    RETURN_IF_ERROR(model->AddMerge(left, right));
  }
  return model;
}

}  // namespace rankfold
