#include "core/data/tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <bitset>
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

Ids Tokenizer::Tokenize(std::string_view text) const {
  std::bitset<256> starts;
  for (const AddedToken& token : added) {
    starts.set(static_cast<uint8_t>(token.text.front()));
  }
  Ids ids;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* longest = nullptr;
    for (size_t i = 0;
         starts[static_cast<uint8_t>(text[at])] && i < added.size(); ++i) {
      if (text.substr(at).starts_with(added[i].text) &&
          (longest == nullptr || added[i].text.size() > longest->text.size())) {
        longest = &added[i];
      }
    }
    if (longest == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at);
    model->Append(longest->strips_left ? WithoutTrailingSpace(before) : before,
                  ids);
    ids.push_back(longest->id);
    text.remove_prefix(std::exchange(at, 0) + longest->text.size());
    while (longest->strips_right && SpaceLength(text) > 0) {
      text.remove_prefix(SpaceLength(text));
    }
  }
  model->Append(text, ids);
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
  encoding.truncated = CutToFit(first, second, room);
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
