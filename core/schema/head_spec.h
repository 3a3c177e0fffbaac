#ifndef RANKFOLD_CORE_SCHEMA_HEAD_SPEC_H_
#define RANKFOLD_CORE_SCHEMA_HEAD_SPEC_H_

#include <cstdint>
#include <string>
#include <vector>

namespace rankfold {

enum class HeadKind : uint8_t {
  // Some numbers for each text.
  kSequence,
  // A distribution over the vocabulary at chosen tokens.
  kMaskedLm,
  // One at every token, from the tokens before it.
  kCausalLm,
  // One logit for each row of numbers and categories.
  kTabular,
  // Some numbers for each word.
  kToken
};

// Whether it is a small head on an encoder, as a classifier's is.
inline bool LabelsText(HeadKind kind) {
  return kind == HeadKind::kSequence || kind == HeadKind::kToken;
}

// What a task asks of a family. So neither needs to know the other.
struct HeadSpec {
  HeadKind kind = HeadKind::kSequence;
  // For kSequence and kToken.
  int outputs = 0;
  // As in transformers' config.json. Empty for one label out of several.
  std::string problem_type;
  // See Head.
  std::vector<int64_t> scored_tokens;
  double output_scale = 1;
  double output_shift = 0;
  // For kCausalLm: whether only some tokens need logits.
  bool chosen_tokens = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_SCHEMA_HEAD_SPEC_H_
