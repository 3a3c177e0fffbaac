// What the transformer families have in common.

#ifndef RANKFOLD_CORE_FAMILIES_TRANSFORMER_H_
#define RANKFOLD_CORE_FAMILIES_TRANSFORMER_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/families/family.h"

namespace rankfold {

// For Family::Traits: the keys that every transformer has, and `more`.
std::vector<std::string_view> TransformerKeys(
    std::initializer_list<std::string_view> more);

// Fills in and checks those keys.
void ResolveTransformer(const Preset& preset, v1::JobSpec& spec,
                        SpecChecks& checks);

void CheckRotaryPositions(const v1::ModelSpec& model, SpecChecks& checks);

Head::Readout CausalReadout(const HeadSpec& head);

// What config.json calls the sizes.
struct SizeKeys {
  const char* width = "hidden_size";
  const char* blocks = "num_hidden_layers";
  const char* heads = "num_attention_heads";
  const char* feed_forward = "intermediate_size";
  const char* positions = "max_position_embeddings";
};

// The sizes, the vocabulary, the special tokens and the kind of head.
absl::Status ReadTransformer(const ConfigFile& file, const SizeKeys& keys,
                             StoredConfig& config);
// `class_name` starts the name of transformers' class, as "Bert" does.
OrderedJson WriteTransformer(const v1::Plan& plan, const SizeKeys& keys,
                             std::string_view class_name, HeadKind head,
                             const SpecialTokens& tokens);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_FAMILIES_TRANSFORMER_H_
