#ifndef RANKFOLD_CORE_IO_MODEL_CONFIG_H_
#define RANKFOLD_CORE_IO_MODEL_CONFIG_H_

#include <string>

#include "core/data/vocabulary.h"
#include "core/plan/model_size.h"

namespace rankfold {

inline constexpr int kModelFormatVersion = 1;

// config.json: Hugging Face's BertConfig, with Rankfold's part under
// "rankfold".
std::string ModelConfig(const v1::Plan& plan, const LayerRanks& ranks,
                        const Vocabulary& vocabulary);

// tokenizer_config.json, for Hugging Face's BertTokenizer.
std::string TokenizerConfig(const v1::DataSpec& data);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_IO_MODEL_CONFIG_H_
