#include "core/data/tokenizer_trimming.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/data/sentencepiece.h"
#include "core/data/vocabulary.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

std::pair<std::string, std::string> PairOf(const Json& merge) {
  if (merge.is_string()) return absl::StrSplit(merge.get<std::string>(), ' ');
  return {merge.at(0), merge.at(1)};
}

std::vector<std::string_view> CharactersOf(std::string_view token) {
  token = absl::StripPrefix(token, kContinuation);
  std::vector<std::string_view> characters;
  while (!token.empty()) {
    const size_t length = CharacterBytes(token);
    characters.push_back(token.substr(0, length));
    token.remove_prefix(length);
  }
  return characters;
}

class Selection {
 public:
  Selection(const Tokenizer& tokenizer, const Json& json)
      : tokens_(tokenizer.tokens),
        byte_level_(tokenizer.model->BytesOf("").has_value()),
        kept_(tokens_.size()) {
    for (int32_t id = 0; id < std::ssize(tokens_); ++id) ids_[tokens_[id]] = id;
    if (!byte_level_) return;
    for (const Json& merge : json.at("model").at("merges")) {
      const auto [left, right] = PairOf(merge);
      std::vector<std::string>& halves = halves_[left + right];
      halves.insert(halves.end(), {left, right});
    }
  }

  void KeepAlone(int32_t id) {
    if (id < 0 || id >= std::ssize(kept_) || kept_[id]) return;
    kept_[id] = true;
    ++size_;
  }

  // Also what BPE merges it from, or the characters of a WordPiece.
  void Keep(int32_t first) {
    for (Ids pending = {first}; !pending.empty();) {
      const int32_t id = pending.back();
      pending.pop_back();
      if (kept_[id]) continue;
      KeepAlone(id);
      for (const std::string& part : PartsOf(tokens_[id])) {
        if (const auto found = ids_.find(part); found != ids_.end()) {
          pending.push_back(found->second);
        }
      }
    }
  }

  // Whether no text could be spelt without it.
  bool IsAlphabet(int32_t id) const {
    if (byte_level_) {
      return !tokens_[id].starts_with(kContinuation) &&
             CharactersOf(tokens_[id]).size() == 1;
    }
    const std::string& token = tokens_[id];
    return absl::StripPrefix(token, kContinuation).size() == 1 ||
           token == kMetaspace || token.starts_with("<0x");
  }

  // BERT's vocabulary has a thousand each of these before its commonest words.
  bool IsFiller(int32_t id) const {
    return tokens_[id].starts_with("[unused") ||
           CharactersOf(tokens_[id]).size() <= 1;
  }

  int size() const { return size_; }

  Ids Kept() const {
    Ids ids;
    for (int32_t id = 0; id < std::ssize(kept_); ++id) {
      if (kept_[id]) ids.push_back(id);
    }
    return ids;
  }

 private:
  std::vector<std::string> PartsOf(const std::string& token) const {
    std::vector<std::string> parts;
    if (byte_level_) {
      const auto found = halves_.find(token);
      return found == halves_.end() ? parts : found->second;
    }
    for (const std::string_view character : CharactersOf(token)) {
      parts.emplace_back(character);
      parts.push_back(absl::StrCat(kContinuation, character));
    }
    return parts;
  }

  const std::vector<std::string>& tokens_;
  bool byte_level_;
  absl::flat_hash_map<std::string, int32_t> ids_;
  absl::flat_hash_map<std::string, std::vector<std::string>> halves_;
  std::vector<bool> kept_;
  int size_ = 0;
};

// Of one post-processor, which is not a Sequence.
void RenumberFrame(Json& step, const auto& renumber) {
  for (const char* key : {"cls", "sep"}) {
    if (step.contains(key)) renumber(step[key].at(1));
  }
  if (!step.contains("special_tokens")) return;
  for (Json& token : step["special_tokens"]) {
    for (Json& id : token.at("ids")) renumber(id);
  }
}

}  // namespace

Ids ChooseTokens(const Tokenizer& tokenizer, const Json& json,
                 std::span<const int64_t> counts, int size) {
  Selection selection(tokenizer, json);
  for (const AddedToken& token : tokenizer.added) selection.KeepAlone(token.id);
  const Frame& frame = tokenizer.frame;
  for (const Ids* part :
       {&frame.before, &frame.after, &frame.between, &frame.after_second}) {
    for (const int32_t id : *part) selection.KeepAlone(id);
  }
  selection.KeepAlone(tokenizer.unknown_id.value_or(-1));
  Ids order(tokenizer.tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> worth;
  for (const int32_t id : order) {
    if (selection.IsAlphabet(id)) selection.KeepAlone(id);
    worth.push_back(counts[id] == 0 && selection.IsFiller(id) ? -1
                                                              : counts[id]);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](int32_t id) { return worth[id]; });
  for (const int32_t id : order) {
    if (selection.size() >= size) break;
    selection.Keep(id);
  }
  return selection.Kept();
}

Json KeepTokens(Json json, const Ids& kept) {
  const auto renumber = [&](Json& id) {
    id = std::ranges::lower_bound(kept, id.get<int32_t>()) - kept.begin();
  };
  Json& model = json.at("model");
  Json vocabulary = Json::object();
  if (const Json& pieces = model.at("vocab"); pieces.is_array()) {
    vocabulary = Json::array();
    for (const int32_t id : kept) {
      if (id < std::ssize(pieces)) vocabulary.push_back(pieces[id]);
    }
    renumber(model.at("unk_id"));
  } else {
    for (const auto& [token, id] : pieces.items()) {
      if (std::ranges::binary_search(kept, id.get<int32_t>())) {
        renumber(vocabulary[token] = id);
      }
    }
  }
  if (model.contains("merges")) {
    std::erase_if(
        model["merges"].get_ref<Json::array_t&>(), [&](const Json& merge) {
          const auto [left, right] = PairOf(merge);
          return !vocabulary.contains(left) || !vocabulary.contains(right) ||
                 !vocabulary.contains(left + right);
        });
  }
  model["vocab"] = std::move(vocabulary);
  for (Json& token : json["added_tokens"]) renumber(token.at("id"));
  if (json["padding"].is_object()) renumber(json["padding"].at("pad_id"));
  Json& processor = json["post_processor"];
  RenumberFrame(processor, renumber);
  if (processor.contains("processors")) {
    for (Json& step : processor["processors"]) RenumberFrame(step, renumber);
  }
  return json;
}

}  // namespace rankfold
