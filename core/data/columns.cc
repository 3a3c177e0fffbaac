#include "core/data/columns.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/splitter.h"
#include "core/data/table_reader.h"
#include "core/data/values.h"

namespace rankfold {
namespace {

using Label = RowFormat::Label;
using Names = std::vector<std::string>;

// In order of preference.
constexpr std::array kClassNames = {
    "gold_label", "label", "labels",    "is_duplicate", "quality", "click",
    "clicked",    "class", "sentiment", "category",     "target",  "y"};
constexpr std::array kNumberNames = {
    "label",  "labels", "score", "similarity_score", "similarity", "rating",
    "target", "value",  "y"};
constexpr std::array kTextNames = {"sentence1,sentence2",
                                   "premise,hypothesis",
                                   "question1,question2",
                                   "question,sentence",
                                   "#1 string,#2 string",
                                   "text1,text2",
                                   "text_a,text_b",
                                   "sentence",
                                   "text",
                                   "review",
                                   "content",
                                   "code"};
constexpr std::array kRowNumberNames = {"", "id", "idx", "index", "unnamed: 0"};
constexpr size_t kMaxFeatures = 256;

std::string Folded(std::string_view name) {
  std::string folded = absl::AsciiStrToLower(name);
  std::erase_if(folded,
                [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

bool IsRowNumber(const std::string& column) {
  return std::ranges::count(kRowNumberNames, absl::AsciiStrToLower(column)) > 0;
}

std::optional<size_t> FindLabel(const Names& columns, const v1::DataSpec& data,
                                Label kind = Label::kClass) {
  if (!data.label_column().empty()) {
    return FindColumn(columns, data.label_column());
  }
  using Candidates = std::span<const char* const>;
  for (const char* name : kind == Label::kNumber ? Candidates(kNumberNames)
                                                 : Candidates(kClassNames)) {
    if (const auto at = FindColumn(columns, name)) return at;
  }
  return std::nullopt;
}

Names KnownTexts(const Names& columns, bool pairs) {
  for (const std::string_view candidate : kTextNames) {
    const Names wanted = absl::StrSplit(candidate, ',');
    Names found;
    for (const std::string& name : wanted) {
      if (const auto at = FindColumn(columns, name)) {
        found.push_back(columns[*at]);
      }
    }
    if (found.size() == wanted.size() && (pairs || found.size() == 1)) {
      return found;
    }
  }
  return {};
}

absl::StatusOr<std::unique_ptr<TableReader>> OpenTable(const InputFile& file,
                                                       const v1::DataSpec& data,
                                                       Label label) {
  return TableReader::Open(
      file, {data.column_names().begin(), data.column_names().end()},
      [&](const Names& columns) {
        return label != Label::kNone
                   ? columns.size() > 1 &&
                         FindLabel(columns, data, label).has_value()
                   : !KnownTexts(columns, true).empty();
      });
}

absl::Status Undetected(std::string_view field, const InputFile& file,
                        const Names& columns) {
  return FieldError(
      field,
      absl::StrCat("cannot be detected among the columns of ",
                   Printable(file.name, 200), " (", QuoteList(columns),
                   "). Set it. If that line is not the header, remove it or "
                   "set data.column_names"));
}

// What a column's values look like.
struct Tally {
  size_t column;
  int64_t numbers = 0;
  int64_t words = 0;
  absl::Status first_word;
};

absl::Status CountValues(TableReader& table, std::vector<Tally>& tallies) {
  while (!tallies.empty()) {
    ASSIGN_OR_RETURN(const bool more, table.Next());
    if (!more) break;
    for (Tally& tally : tallies) {
      const std::string& name = table.columns()[tally.column];
      ASSIGN_OR_RETURN(const std::string value, table.Field(tally.column));
      if (IsMissing(value) || value == name) continue;
      if (LooksNumeric(value)) {
        ++tally.numbers;
      } else if (++tally.words == 1) {
        tally.first_word = table.Fault(absl::StrCat(
            Quote(name), " holds numbers, but here ", Quote(value),
            "; correct it, or list the columns in data.categorical_columns"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<size_t> FindColumn(const Names& columns, std::string_view name) {
  auto found = std::ranges::find(columns, name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, Folded(name), Folded);
  }
  if (found == columns.end()) return std::nullopt;
  return found - columns.begin();
}

absl::Status DetectLabelColumn(const InputFile& file, RowFormat::Label kind,
                               v1::DataSpec& data) {
  if (!data.label_column().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto table, OpenTable(file, data, kind));
  const std::optional<size_t> at = FindLabel(table->columns(), data, kind);
  if (!at) return Undetected("data.label_column", file, table->columns());
  data.set_label_column(table->columns()[*at]);
  return absl::OkStatus();
}

absl::Status DetectTextColumns(const InputFile& file, bool pairs, bool guess,
                               v1::DataSpec& data) {
  if (!data.text_columns().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const auto table,
      OpenTable(file, data,
                data.label_column().empty() ? Label::kNone : Label::kClass));
  Names texts = KnownTexts(table->columns(), pairs);
  if (texts.empty()) {
    texts = table->columns();
    if (const auto label = FindLabel(texts, data)) {
      texts.erase(texts.begin() + static_cast<int64_t>(*label));
    }
    std::erase_if(texts, IsRowNumber);
    if (texts.size() != 1 || !guess) {
      return Undetected("data.text_columns", file, table->columns());
    }
  }
  data.mutable_text_columns()->Assign(texts.begin(), texts.end());
  return absl::OkStatus();
}

absl::Status DetectFeatureColumns(const InputFile& file, v1::DataSpec& data) {
  ASSIGN_OR_RETURN(const auto table, OpenTable(file, data, Label::kClass));
  const Names& columns = table->columns();
  Names given = {data.label_column()};
  given.insert(given.end(), data.numeric_columns().begin(),
               data.numeric_columns().end());
  given.insert(given.end(), data.categorical_columns().begin(),
               data.categorical_columns().end());
  const bool find_numbers = data.numeric_columns().empty();
  const bool find_categories = data.categorical_columns().empty();
  std::vector<Tally> tallies;
  for (size_t i = 0; i < columns.size() && (find_numbers || find_categories);
       ++i) {
    if (!IsRowNumber(columns[i]) && !FindColumn(given, columns[i])) {
      tallies.push_back({i});
    }
  }
  if (tallies.size() + given.size() > kMaxFeatures + 1) {
    return DataError(file.name,
                     "has more than 256 features; choose some with "
                     "data.numeric_columns and data.categorical_columns");
  }
  if (find_numbers) RETURN_IF_ERROR(CountValues(*table, tallies));
  for (const Tally& tally : tallies) {
    const std::string& name = columns[tally.column];
    // Criteo's and Avazu's categories are C1, C2..., and ids are no quantities.
    static const auto* const category = new Splitter(
        *Splitter::Compile(R"(^[cC]\d+$|[ _-](?i:id)$|[a-z]I[dD]$)"));
    if (find_numbers && !category->Matches(name) &&
        tally.numbers >= tally.words) {
      RETURN_IF_ERROR(tally.first_word);
      data.add_numeric_columns(name);
    } else if (find_categories) {
      data.add_categorical_columns(name);
    }
  }
  if (!data.categorical_columns().empty()) return absl::OkStatus();
  return FieldError(
      "data.categorical_columns",
      absl::StrCat("none was found in ", Printable(file.name, 200),
                   ", and a DLRM needs one; list the columns whose numbers are "
                   "categories"));
}

}  // namespace rankfold
