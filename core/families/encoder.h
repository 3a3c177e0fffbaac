// What BERT and its descendants have in common.

#ifndef RANKFOLD_CORE_FAMILIES_ENCODER_H_
#define RANKFOLD_CORE_FAMILIES_ENCODER_H_

#include <string>
#include <string_view>

#include "core/families/transformer.h"

namespace rankfold {

// The names of an encoder's parts. The defaults are BERT's and RoBERTa's.
struct EncoderNames {
  // After the family's prefix, and before a block's number.
  std::string blocks = "encoder.layer.";
  // Within a block.
  std::string query = "attention.self.query";
  std::string key = "attention.self.key";
  std::string value = "attention.self.value";
  std::string attention_output = "attention.output.dense";
  std::string attention_norm = "attention.output.LayerNorm";
  std::string up = "intermediate.dense";
  std::string down = "output.dense";
  std::string feed_forward_norm = "output.LayerNorm";
  // In full: the head for sequences, and the masked-LM head.
  std::string pooler, classifier;
  std::string lm_dense, lm_norm, lm_bias;
};

// BERT's structure under these names. It has token types if the spec does.
ModelGraph EncoderGraph(const v1::Plan& plan, const HeadSpec& head,
                        std::string_view prefix, const EncoderNames& names);

// The keys of config.json that BERT and RoBERTa share.
absl::Status ReadBertConfig(const ConfigFile& file, StoredConfig& config);
OrderedJson WriteBertConfig(const v1::Plan& plan, std::string_view class_name,
                            HeadKind head, const SpecialTokens& tokens);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_FAMILIES_ENCODER_H_
