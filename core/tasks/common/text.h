// What the tasks on text have in common.

#ifndef RANKFOLD_CORE_TASKS_COMMON_TEXT_H_
#define RANKFOLD_CORE_TASKS_COMMON_TEXT_H_

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "core/data/tokenizer_choice.h"
#include "core/tasks/task.h"

namespace rankfold {

// For Task::Traits: the keys that every task on text has, and `more`.
std::vector<std::string_view> TextKeys(
    std::initializer_list<std::string_view> more = {});

// Fills in and checks those keys.
void ResolveText(RowFormat format, v1::JobSpec& spec, SpecChecks& checks);

// Chooses the tokenizer, and puts its files, size and special tokens in `info`.
absl::StatusOr<Tokenizer> PrepareTokenizer(const EncoderSources& sources,
                                           TokenizerStyle style,
                                           internal::CorpusInfo& info);

// An error unless that tokenizer has a mask token.
absl::Status RequireMaskToken(const internal::CorpusInfo& info);

// Notes each token's bytes, if the tokenizer keeps them all, for nats per byte.
void NoteTokenBytes(const Tokenizer& tokenizer, internal::CorpusInfo& info);

int64_t CountUnknown(const Tokenizer& tokenizer, const Ids& ids);

// One example of a text or a pair, which is cut to `max_length`.
absl::StatusOr<EncodedRow> EncodeSequence(const Tokenizer& tokenizer,
                                          const Row& row, int max_length);

// Cuts [0, size) into the fewest equal parts of at most `most`. A scored text
// keeps one part even if it is empty, so that it gets a line of output.
std::vector<Example> SplitEvenly(int64_t size, int64_t most, bool keep_empty);

// A batch with a transformer's inputs, and no targets yet.
PackedBatch PackTokens(const Corpus& corpus, std::span<const Example> examples,
                       BatchSeed seed);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_COMMON_TEXT_H_
