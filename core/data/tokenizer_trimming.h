#ifndef RANKFOLD_CORE_DATA_TOKENIZER_TRIMMING_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_TRIMMING_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/json_file.h"
#include "core/data/tokenizer.h"

namespace rankfold {

// The ids, in order, of about `size` tokens that stand in for the whole
// vocabulary: the special ones and single characters, then those with the
// highest `counts`, then the vocabulary's first. A text whose tokens are all
// kept is split as before, and other words fall into shorter pieces. `json` is
// the tokenizer's file, or null for a vocab.txt.
Ids ChooseTokens(const Tokenizer& tokenizer, const Json& json,
                 std::span<const int64_t> counts, int size);

// A tokenizer.json with only those tokens, which are numbered from 0.
Json KeepTokens(Json json, const Ids& kept);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_TRIMMING_H_
