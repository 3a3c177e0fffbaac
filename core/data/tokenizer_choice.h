#ifndef RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_

#include "absl/status/statusor.h"
#include "core/data/task_data.h"
#include "core/data/tokenizer.h"

namespace rankfold {

// How a tokenizer is built, if none is given.
struct TokenizerStyle {
  // Byte-level BPE keeps every byte. Otherwise it is WordPiece.
  bool byte_pairs = false;
  // Whether a byte-level tokenizer ends each text with a special token.
  bool ends_texts = true;
};

// The spec's tokenizer, the pretrained model's, or one built from the training
// rows. Its files go in `info`.
absl::StatusOr<Tokenizer> ChooseTokenizer(const EncoderSources& sources,
                                          TokenizerStyle style,
                                          internal::CorpusInfo& info);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_
