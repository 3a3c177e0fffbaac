// Rows that come tokenised, as Hugging Face's data sets have them.

#ifndef RANKFOLD_CORE_DATA_TOKEN_IDS_H_
#define RANKFOLD_CORE_DATA_TOKEN_IDS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "core/data/row.h"
#include "core/data/table_reader.h"
#include "core/data/task_data.h"
#include "core/data/tokenizer.h"
#include "core/data/vocabulary.h"

namespace rankfold {

inline constexpr char kIdsColumn[] = "input_ids";

// Whether that is the one text column.
bool HasTokenIds(const v1::DataSpec& data);

// Reads `input_ids`, with `attention_mask` and `token_type_ids` if the table
// has them.
class TokenIdReader {
 public:
  // With `own_labels`, the tokens are the labels, and `labels` must agree.
  TokenIdReader(const TableReader& table, bool own_labels);

  // Gives `row` its ids, without padding, and their digits as its text.
  absl::Status Read(Row& row) const;

 private:
  // Without the entries that `mask` hides.
  absl::StatusOr<Ids> List(std::optional<size_t> column, const Ids& mask) const;

  const TableReader& table_;
  std::optional<size_t> ids_, mask_, types_, labels_;
};

// For ids that come with no tokenizer: each number up to the largest of the
// training rows is a token, and the special tokens follow.
absl::StatusOr<Vocabulary> NumberedVocabulary(const EncoderSources& sources);

// The row's ids, if it has some that `tokenizer` knows. Nothing for a text that
// it can take.
absl::StatusOr<std::optional<Ids>> GivenIds(const Tokenizer& tokenizer,
                                            const Row& row);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKEN_IDS_H_
