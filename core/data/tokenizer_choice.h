#ifndef RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_

#include "absl/status/statusor.h"
#include "core/data/row_encoder.h"
#include "core/data/tokenizer.h"

namespace rankfold {

// The spec's tokenizer, the pretrained model's, or one built from the training
// rows. Its files go in `info`.
absl::StatusOr<Tokenizer> ChooseTokenizer(const EncoderSources& sources,
                                          internal::CorpusInfo& info);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_CHOICE_H_
