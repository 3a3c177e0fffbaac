// Rows of instructions, of prompts and completions, or of chat messages.

#ifndef RANKFOLD_CORE_DATA_CONVERSATION_ROWS_H_
#define RANKFOLD_CORE_DATA_CONVERSATION_ROWS_H_

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"
#include "core/data/row.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Whether detection would find it.
bool IsUsualPromptColumn(const std::string& name);

// The text columns have the prompt or all messages, and the label column, if
// there is one, the answer.
absl::Status DetectConversationColumns(const InputFile& file,
                                       v1::JobSpec& spec);

absl::StatusOr<ReadReport> ForEachConversation(const v1::JobSpec& spec,
                                               const InputFile& file,
                                               RowVisitor visit);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_CONVERSATION_ROWS_H_
