#include "core/data/token_ids.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"

namespace rankfold {
namespace {

constexpr int32_t kLargestTokenId = 1'000'000 - kSpecialTokens.size() - 1;

bool IsNumbered(const Vocabulary& tokens) {
  if (tokens.size() <= kSpecialTokens.size()) return false;
  const size_t last = tokens.size() - kSpecialTokens.size() - 1;
  return tokens[0] == "0" && tokens[last] == absl::StrCat(last);
}

}  // namespace

bool HasTokenIds(const v1::DataSpec& data) {
  return data.text_columns_size() == 1 &&
         FoldedName(data.text_columns(0)) == FoldedName(kIdsColumn);
}

TokenIdReader::TokenIdReader(const TableReader& table, bool own_labels)
    : table_(table),
      ids_(FindColumn(table.columns(), kIdsColumn)),
      mask_(FindColumn(table.columns(), "attention_mask")),
      types_(FindColumn(table.columns(), "token_type_ids")),
      labels_(own_labels ? FindColumn(table.columns(), "labels")
                         : std::nullopt) {}

absl::StatusOr<Ids> TokenIdReader::List(std::optional<size_t> column,
                                        const Ids& mask) const {
  Ids list;
  if (!column) return list;
  const std::string name = Quote(table_.columns()[*column]);
  ASSIGN_OR_RETURN(const std::string text, table_.ListField(*column));
  size_t count = 0;
  // In a CSV file, Python's lists have commas, and NumPy's have none.
  for (const std::string_view item :
       absl::StrSplit(text, absl::ByAnyChar("[], \t\r\n"), absl::SkipEmpty())) {
    int32_t number = 0;
    if (bool flag = false; column == mask_ && absl::SimpleAtob(item, &flag)) {
      number = flag ? 1 : 0;
    } else if (!absl::SimpleAtoi(item, &number)) {
      return table_.Fault(absl::StrCat(name, " holds ", Quote(item),
                                       "; give a list of whole numbers"));
    }
    if (count >= mask.size() || mask[count] != 0) list.push_back(number);
    ++count;
  }
  if (mask.empty() || count == mask.size() || count == 0) return list;
  return table_.Fault(absl::StrCat(
      name, " and attention_mask differ in length; tokenise the row again"));
}

absl::Status TokenIdReader::Read(Row& row) const {
  ASSIGN_OR_RETURN(const Ids mask, List(mask_, {}));
  ASSIGN_OR_RETURN(Ids ids, List(ids_, mask));
  ASSIGN_OR_RETURN(const Ids types, List(types_, mask));
  // A single label is for another task.
  const bool listed =
      labels_ && table_.ListField(*labels_).value_or("").starts_with('[');
  ASSIGN_OR_RETURN(const Ids labels,
                   List(listed ? labels_ : std::nullopt, mask));
  if (!labels.empty() && labels != ids) {
    return table_.Fault(
        "has labels that differ from input_ids, and a language model learns "
        "every token; remove that column if this is meant");
  }
  const auto first = std::ranges::count(types, 0);
  if (!types.empty() &&
      (types.size() != ids.size() || !std::ranges::is_sorted(types) ||
       first + std::ranges::count(types, 1) != std::ssize(types))) {
    return table_.Fault(
        "token_type_ids must have a 0 for each token of the first text, and "
        "then a 1 for each of the second; tokenise the row again");
  }
  if (std::ranges::any_of(
          ids, [](int32_t id) { return id < 0 || id > kLargestTokenId; })) {
    return table_.Fault(absl::StrCat("has a token id that is not from 0 to ",
                                     FormatCount(kLargestTokenId),
                                     "; correct it"));
  }
  row.fields[0] = absl::StrJoin(ids, " ");
  row.first_length = static_cast<int>(types.empty() ? ids.size() : first);
  row.ids = std::move(ids);
  return absl::OkStatus();
}

absl::StatusOr<Vocabulary> NumberedVocabulary(const EncoderSources& sources) {
  int32_t largest = 0;
  RETURN_IF_ERROR(sources.training_rows([&](const Row& row) {
    for (const int32_t id : row.ids.value_or(Ids())) {
      largest = std::max(largest, id);
    }
    return absl::OkStatus();
  }));
  Vocabulary vocabulary;
  for (int32_t id = 0; id <= largest; ++id) {
    vocabulary.push_back(absl::StrCat(id));
  }
  for (const std::string_view token : kSpecialTokens) {
    vocabulary.emplace_back(token);
  }
  return vocabulary;
}

absl::StatusOr<std::optional<Ids>> GivenIds(const Tokenizer& tokenizer,
                                            const Row& row) {
  const bool numbered = IsNumbered(tokenizer.tokens);
  if (!row.ids && numbered) {
    return absl::InvalidArgumentError(
        "has a text, and the model has learnt from token ids with no "
        "tokenizer; give input_ids, or train with data.tokenizer");
  }
  if (!row.ids) return std::nullopt;
  const auto known = static_cast<int32_t>(
      tokenizer.tokens.size() - (numbered ? kSpecialTokens.size() : 0));
  Ids ids = *row.ids;
  for (int32_t& id : ids) {
    if (id < known) continue;
    if (!numbered) {
      return absl::InvalidArgumentError(
          absl::StrCat("has the token id ", id, ", and the tokenizer has only ",
                       known, " tokens; use the one that made the ids"));
    }
    id = tokenizer.unknown_id.value_or(0);
  }
  return ids;
}

}  // namespace rankfold
