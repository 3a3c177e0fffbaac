#include "core/data/tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "core/data/words.h"

namespace rankfold {
namespace {

// The bytes of the character at the start of `text` if it is a space, or else
// 0.
size_t SpaceLength(std::string_view text) {
  int32_t code = 0;
  const auto length =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                       static_cast<utf8proc_ssize_t>(text.size()), &code);
  const auto category = utf8proc_category(code);
  const bool space =
      (code >= '\t' && code <= '\r') || code == 0x85 ||
      (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
  return length > 0 && space ? length : 0;
}

std::string_view WithoutTrailingSpace(std::string_view text) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && IsContinuationByte(text[last])) --last;
    if (SpaceLength(text.substr(last)) == 0) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace

bool CutToFit(Ids& first, Ids& second, size_t room) {
  if (first.size() + second.size() <= room) return false;
  Ids& longer = first.size() > second.size() ? first : second;
  Ids& shorter = &longer == &first ? second : first;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(room - shorter.size());
  return true;
}

void AddedTokenTrie::Add(const AddedToken& token, std::string_view text) {
  if (text.empty()) return;
  starts_.set(static_cast<uint8_t>(text.front()));
  int node = 0;
  for (const char c : text) {
    node = edges_.try_emplace({node, c}, edges_.size() + 1).first->second;
  }
  ends_.emplace(node, token);
}

void AddedTokenTrie::Split(
    std::string_view text, Ids& ids,
    absl::FunctionRef<void(std::string_view)> between) const {
  for (size_t at = 0; at < text.size();) {
    const AddedToken* longest = nullptr;
    size_t end = at;
    int node = 0;
    for (size_t i = at;
         starts_[static_cast<uint8_t>(text[at])] && i < text.size(); ++i) {
      const auto edge = edges_.find({node, text[i]});
      if (edge == edges_.end()) break;
      node = edge->second;
      if (const auto found = ends_.find(node); found != ends_.end()) {
        longest = &found->second;
        end = i + 1;
      }
    }
    if (longest == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, std::exchange(at, 0));
    between(longest->strips_left ? WithoutTrailingSpace(before) : before);
    ids.push_back(longest->id);
    text.remove_prefix(end);
    while (longest->strips_right && SpaceLength(text) > 0) {
      text.remove_prefix(SpaceLength(text));
    }
  }
  between(text);
}

void Tokenizer::IndexAddedTokens() {
  for (const AddedToken& token : added) {
    if (token.normalised) {
      in_normalised_text.Add(token, model->Normalise(token.text));
    } else {
      in_raw_text.Add(token, token.text);
    }
  }
}

Ids Tokenizer::Tokenize(std::string_view text) const {
  Ids ids;
  const auto append = [&](std::string_view part) {
    ids.empty() ? model->Append(part, ids) : model->AppendLater(part, ids);
  };
  in_raw_text.Split(text, ids, [&](std::string_view part) {
    if (in_normalised_text.empty()) return append(part);
    in_normalised_text.Split(model->Normalise(part), ids, append);
  });
  return ids;
}

Encoding Tokenizer::Encode(std::span<const std::string> texts,
                           int max_length) const {
  const bool pair = texts.size() == 2;
  Ids first = Tokenize(texts[0]);
  Ids second;
  if (pair) second = Tokenize(texts[1]);
  const size_t room = max_length - frame.before.size() -
                      (pair ? frame.between.size() + frame.after_second.size()
                            : frame.after.size());
  Encoding encoding;
  const size_t whole = first.size() + second.size() + max_length - room;
  if (CutToFit(first, second, room)) {
    encoding.uncut_length = static_cast<int>(whole);
  }
  const auto append = [&](const Ids& part) {
    encoding.ids.insert(encoding.ids.end(), part.begin(), part.end());
  };
  append(frame.before);
  append(first);
  const int typed =
      static_cast<int>(encoding.ids.size()) + frame.between_of_first;
  append(pair ? frame.between : frame.after);
  append(second);
  if (pair) append(frame.after_second);
  encoding.first_length = pair && frame.between_of_first >= 0
                              ? typed
                              : static_cast<int>(encoding.ids.size());
  return encoding;
}

std::optional<int32_t> Tokenizer::Special(
    std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(added, name, &AddedToken::text);
    if (found != added.end()) return found->id;
  }
  return std::nullopt;
}

}  // namespace rankfold
