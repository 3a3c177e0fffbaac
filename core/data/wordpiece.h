#ifndef RANKFOLD_CORE_DATA_WORDPIECE_H_
#define RANKFOLD_CORE_DATA_WORDPIECE_H_

#include <memory>

#include "core/data/tokenizer.h"
#include "core/data/vocabulary.h"
#include "core/data/words.h"

namespace rankfold {

// BERT's normaliser and splitter, then the longest pieces first.
std::shared_ptr<const SubwordModel> MakeWordPiece(const Vocabulary& vocabulary,
                                                  int32_t unknown_id,
                                                  Casing casing);

// Hugging Face's BertTokenizerFast. `vocabulary` has [UNK], [CLS] and [SEP].
Tokenizer BertTokenizer(const Vocabulary& vocabulary, Casing casing);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_WORDPIECE_H_
