#ifndef RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WORD_ENCODER_H_
#define RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WORD_ENCODER_H_

#include <functional>
#include <vector>

#include "core/data/task_data.h"
#include "core/data/tokenizer.h"

namespace rankfold {

// Gives the places of a row's tags among the model's labels.
using TagEncoder =
    std::function<absl::StatusOr<Ids>(const std::vector<std::string>&)>;

// Tokenises each word alone, and makes a Window of each part of a long row.
absl::StatusOr<RowEncoder> MakeWordEncoder(Tokenizer tokenizer, int max_length,
                                           bool keeps_text, TagEncoder tags);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WORD_ENCODER_H_
