// The tags of words, and the entities that they mark.

#ifndef RANKFOLD_CORE_DATA_TAGS_H_
#define RANKFOLD_CORE_DATA_TAGS_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

// Whether it is `O`, or has a prefix as `B-PER` has.
bool IsEntityTag(std::string_view tag);

// Whether a data set with these tags marks entities, and not, say, each word's
// part of speech.
bool MarkEntities(std::span<const std::string> tags);

// The words from `begin` up to `end`.
struct Entity {
  auto operator<=>(const Entity&) const = default;

  size_t begin, end;
  std::string type;
};

// As conlleval and seqeval find them, in BIO, IOB1, BILOU or BIOES. A tag with
// no prefix has the prefix `I`.
std::vector<Entity> EntitiesOf(std::span<const std::string> tags);

// Such as "B-PER".
std::string BioTag(char prefix, std::string_view type);

// The same entities in BIO.
std::vector<std::string> AsBio(std::span<const std::string> tags);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TAGS_H_
