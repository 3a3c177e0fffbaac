// How transformers applies the files beside a tokenizer.json or a vocab.txt.
// These take JSON's types on trust, so call them inside ReadJson.

#ifndef RANKFOLD_CORE_DATA_TOKENIZER_SETTINGS_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_SETTINGS_H_

#include <string>

#include "absl/status/status.h"
#include "common/json_file.h"
#include "core/data/vocabulary.h"
#include "core/data/words.h"
#include "google/protobuf/map.h"

namespace rankfold {

// A list of those that tokenizer_config.json and added_tokens.json name, in the
// form of a tokenizer.json. Either may be an empty object.
Json AddedTokensOf(const Json& settings, const Json& added);

// `tokenizer` with those tokens, and with what tokenizer_config.json overrules.
Json ApplySettings(Json tokenizer, const Json& settings,
                   const Json& added_tokens);

// The tokenizer.json of BertTokenizer(vocabulary, casing).
Json BertTokenizerJson(const Vocabulary& vocabulary, Casing casing);

// If a model's files have only a vocab.txt, adds the same tokenizer as a
// tokenizer.json, for readers that take no other kind.
absl::Status AddTokenizerJson(
    google::protobuf::Map<std::string, std::string>& files);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_SETTINGS_H_
