#include "core/data/character_map.h"

#include <simdjson.h>
#include <utf8proc.h>

#include <cstring>

#include "absl/strings/escaping.h"
#include "core/data/words.h"

namespace rankfold {

std::optional<CharacterMap> CharacterMap::Decode(std::string_view base64) {
  std::string bytes;
  uint32_t size = 0;
  if (!absl::Base64Unescape(base64, &bytes) || bytes.size() < sizeof(size)) {
    return std::nullopt;
  }
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (size == 0 || size % 4 != 0 || size > bytes.size() - sizeof(size)) {
    return std::nullopt;
  }
  CharacterMap map;
  map.trie_.resize(size / 4);
  std::memcpy(map.trie_.data(), bytes.data() + sizeof(size), size);
  map.replacements_ = bytes.substr(sizeof(size) + size);
  if (!simdjson::validate_utf8(map.replacements_)) return std::nullopt;
  return map;
}

std::optional<std::string_view> CharacterMap::Find(
    std::string_view text) const {
  // Unicode's longest decomposition has 33 bytes.
  constexpr size_t kLongestReplacement = 64;
  constexpr uint32_t kValueMark = 1U << 31;
  constexpr uint32_t kHasLeaf = 1U << 8;
  constexpr uint32_t kFarOffset = 1U << 9;
  const auto unit_at = [&](size_t place) {
    return place < trie_.size() ? trie_[place] : ~0U;
  };
  const auto offset_of = [](uint32_t unit) {
    return (unit >> 10) << ((unit & kFarOffset) != 0 ? 8 : 0);
  };
  size_t place = offset_of(trie_[0]);
  for (const uint8_t byte : text) {
    const uint32_t unit = unit_at(place ^= byte);
    if (byte == 0 || (unit & (kValueMark | 0xFF)) != byte) break;
    place ^= offset_of(unit);
    if ((unit & kHasLeaf) == 0) continue;
    const size_t start = unit_at(place) & ~kValueMark;
    if (start >= replacements_.size() ||
        IsContinuationByte(replacements_[start])) {
      break;
    }
    const std::string_view rest =
        std::string_view(replacements_).substr(start, kLongestReplacement);
    const size_t end = rest.find('\0');
    if (end == std::string_view::npos) break;
    return rest.substr(0, end);
  }
  return std::nullopt;
}

// As in `tokenizers`, a short grapheme is tried as a whole.
void CharacterMap::AppendCluster(std::string_view cluster,
                                 std::string& mapped) const {
  constexpr size_t kShortCluster = 5;
  if (const auto whole =
          cluster.size() <= kShortCluster ? Find(cluster) : std::nullopt) {
    mapped += *whole;
    return;
  }
  while (!cluster.empty()) {
    const std::string_view character =
        cluster.substr(0, CharacterBytes(cluster));
    mapped += Find(character).value_or(character);
    cluster.remove_prefix(character.size());
  }
}

std::string CharacterMap::Apply(std::string_view text) const {
  std::string mapped;
  size_t start = 0;
  int32_t previous = 0;
  int32_t state = 0;
  for (size_t at = 0; at < text.size(); at += CharacterBytes(text.substr(at))) {
    int32_t code = 0;
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data() + at),
                     static_cast<utf8proc_ssize_t>(text.size() - at), &code);
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      AppendCluster(text.substr(start, at - start), mapped);
      start = at;
    }
    previous = code;
  }
  AppendCluster(text.substr(start), mapped);
  return mapped;
}

}  // namespace rankfold
