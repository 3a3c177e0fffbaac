#include "core/families/registry.h"

#include <algorithm>

#include "absl/log/check.h"
#include "common/json.h"

namespace rankfold {

bool FamilyEntry::Has(HeadKind head) const {
  return std::ranges::count(family.traits().heads, head) > 0;
}

std::span<const FamilyEntry> Families() {
  static const auto* const all = new std::vector<FamilyEntry>{
#define RANKFOLD_FAMILY(architecture, Name) \
  {v1::ModelSpec::architecture, Name##Family()},
#include "core/families/families.inc"
#undef RANKFOLD_FAMILY
  };
  return *all;
}

const FamilyEntry* FindFamily(v1::ModelSpec::Architecture architecture) {
  const auto found =
      std::ranges::find(Families(), architecture, &FamilyEntry::architecture);
  return found == Families().end() ? nullptr : &*found;
}

const Family& FamilyOf(const v1::ModelSpec& model) {
  const FamilyEntry* entry = FindFamily(model.architecture());
  CHECK(entry != nullptr) << "unknown architecture " << model.architecture();
  return entry->family;
}

std::vector<PresetEntry> PresetsFor(HeadKind head) {
  std::vector<PresetEntry> presets;
  for (const FamilyEntry& entry : Families()) {
    if (!entry.Has(head)) continue;
    for (const Preset& preset : entry.family.traits().presets) {
      presets.push_back({&entry, &preset});
    }
  }
  return presets;
}

PresetEntry PresetOrDefault(std::string_view name, HeadKind head) {
  const std::vector<PresetEntry> presets = PresetsFor(head);
  for (const PresetEntry& entry : presets) {
    if (entry.preset->name == name) return entry;
  }
  return presets.front();
}

bool IsPreset(std::string_view name) {
  return std::ranges::any_of(Families(), [&](const FamilyEntry& entry) {
    return std::ranges::count(entry.family.traits().presets, name,
                              &Preset::name) > 0;
  });
}

std::string ModelTypeOf(v1::ModelSpec::Architecture architecture) {
  std::string name = ShortName(architecture);
  std::ranges::replace(name, '_', '-');
  return name;
}

bool HasOwnMeanHead(const v1::ModelSpec& model) {
  return model.pooling() == v1::ModelSpec::POOLING_MEAN &&
         !FamilyOf(model).traits().pools_by_mean;
}

}  // namespace rankfold
