#ifndef RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_SETTINGS_H_
#define RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_SETTINGS_H_

#include <memory>

#include "core/data/tokenizer.h"
#include "core/tasks/instruction_tuning/chat_template.h"
#include "rankfold/internal/corpus.pb.h"

namespace rankfold {

// Starts the template of the tokenizer's files in `info`, and notes the tokens
// that end an answer. Where the files lack either, they get it, so that the
// model chats in transformers too.
absl::StatusOr<std::unique_ptr<ChatTemplate>> PrepareChat(
    const Tokenizer& tokenizer, internal::CorpusInfo& info);

// Notes what turns tokens back into text.
void NoteTokenTexts(const Tokenizer& tokenizer, internal::CorpusInfo& info);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_CHAT_SETTINGS_H_
