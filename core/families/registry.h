#ifndef RANKFOLD_CORE_FAMILIES_REGISTRY_H_
#define RANKFOLD_CORE_FAMILIES_REGISTRY_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/families/family.h"

namespace rankfold {

struct FamilyEntry {
  bool Has(HeadKind head) const;

  v1::ModelSpec::Architecture architecture;
  const Family& family;
};

std::span<const FamilyEntry> Families();

// Null for a value that this build does not know.
const FamilyEntry* FindFamily(v1::ModelSpec::Architecture architecture);

// The architecture must be known, as it is in a resolved spec.
const Family& FamilyOf(const v1::ModelSpec& model);

struct PresetEntry {
  const FamilyEntry* owner;
  const Preset* preset;
};

// The default comes first. A pretrained model takes its training defaults from
// that one too.
std::vector<PresetEntry> PresetsFor(HeadKind head);

// The named preset if it has such a head, or else the default.
PresetEntry PresetOrDefault(std::string_view name, HeadKind head);

bool IsPreset(std::string_view name);

// As config.json has it, such as "xlm-roberta".
std::string ModelTypeOf(v1::ModelSpec::Architecture architecture);

// Whether it pools by the mean with Rankfold's head, which transformers lacks.
bool HasOwnMeanHead(const v1::ModelSpec& model);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_FAMILIES_REGISTRY_H_
