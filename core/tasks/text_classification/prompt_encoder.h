#ifndef RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_ENCODER_H_
#define RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_ENCODER_H_

#include "core/data/task_data.h"
#include "core/data/tokenizer.h"

namespace rankfold {

// Puts each row's texts into `data.prompt`. `info` has its labels and mask, and
// gets the labels' tokens.
absl::StatusOr<RowEncoder> MakePromptEncoder(Tokenizer tokenizer,
                                             const v1::DataSpec& data,
                                             internal::CorpusInfo& info);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_ENCODER_H_
