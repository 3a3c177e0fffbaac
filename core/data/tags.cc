#include "core/data/tags.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace rankfold {
namespace {

bool IsOutside(std::string_view tag) { return tag == "O" || tag == "o"; }

bool HasPrefix(std::string_view tag) {
  return !tag.empty() &&
         absl::StrContains("BIESLU", absl::ascii_toupper(tag[0])) &&
         (tag.size() == 1 ||
          (tag.size() > 2 && (tag[1] == '-' || tag[1] == '_')));
}

}  // namespace

bool IsEntityTag(std::string_view tag) {
  return IsOutside(tag) || HasPrefix(tag);
}

bool MarkEntities(std::span<const std::string> tags) {
  if (std::ranges::any_of(tags, [](const std::string& tag) {
        return tag.size() > 2 && HasPrefix(tag);
      })) {
    return true;
  }
  // Some parts of speech are single letters too.
  return std::ranges::any_of(tags, IsOutside) &&
         std::ranges::all_of(tags, [](const std::string& tag) {
           return IsEntityTag(tag) || tag.size() > 2;
         });
}

std::vector<Entity> EntitiesOf(std::span<const std::string> tags) {
  std::vector<Entity> entities;
  bool open = false;
  for (size_t i = 0; i < tags.size(); ++i) {
    const std::string& tag = tags[i];
    if (IsOutside(tag)) {
      open = false;
      continue;
    }
    const char prefix = HasPrefix(tag) ? absl::ascii_toupper(tag[0]) : 'I';
    const std::string type =
        HasPrefix(tag) ? tag.substr(std::min<size_t>(2, tag.size())) : tag;
    if (open && absl::StrContains("IEL", prefix) &&
        entities.back().type == type) {
      ++entities.back().end;
    } else {
      entities.push_back({i, i + 1, type});
    }
    open = prefix == 'B' || prefix == 'I';
  }
  return entities;
}

std::string BioTag(char prefix, std::string_view type) {
  return absl::StrCat(std::string(1, prefix), type.empty() ? "" : "-", type);
}

std::vector<std::string> AsBio(std::span<const std::string> tags) {
  std::vector<std::string> bio(tags.size(), "O");
  for (const auto& [begin, end, type] : EntitiesOf(tags)) {
    for (size_t i = begin; i < end; ++i) {
      bio[i] = BioTag(i == begin ? 'B' : 'I', type);
    }
  }
  return bio;
}

}  // namespace rankfold
