#ifndef RANKFOLD_CORE_DATA_CHARACTER_MAP_H_
#define RANKFOLD_CORE_DATA_CHARACTER_MAP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

// The normalizer "Precompiled": a double-array trie from characters to what
// replaces them.
class CharacterMap {
 public:
  // Nothing if it is damaged.
  static std::optional<CharacterMap> Decode(std::string_view base64);

  std::string Apply(std::string_view text) const;

 private:
  // What the shortest key that starts `text` stands for.
  std::optional<std::string_view> Find(std::string_view text) const;
  void AppendCluster(std::string_view cluster, std::string& mapped) const;

  std::vector<uint32_t> trie_;
  // Each ends in a NUL.
  std::string replacements_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CHARACTER_MAP_H_
