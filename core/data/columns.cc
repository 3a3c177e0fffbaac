#include "core/data/columns.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/hash.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/splitter.h"
#include "core/data/table_reader.h"
#include "core/data/token_ids.h"
#include "core/data/values.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

using Label = RowFormat::Label;
using Names = std::vector<std::string>;

// `label` and GLUE's names, of which the first that a table has is its label.
constexpr std::array kSureClassNames = {"gold_label", "label", "labels",
                                        "is_duplicate"};
constexpr std::array kSureNumberNames = {"label", "labels"};
// One of these is the label only if no other is there.
constexpr std::array kClassNames = {"quality",   "click",    "clicked", "class",
                                    "sentiment", "category", "target",  "y"};
constexpr std::array kNumberNames = {"score",  "similarity_score", "similarity",
                                     "rating", "target",           "value",
                                     "y"};
// The layouts of GLUE and its kin, in order of preference.
constexpr std::array kTextLayouts = {
    "sentence1,sentence2", "premise,hypothesis",
    "question1,question2", "question,sentence",
    "#1 string,#2 string", "text1,text2",
    "text_a,text_b",       "sentence"};
constexpr std::array kTextNames = {"text", "review", "content", "code"};
// These are texts, however short.
constexpr std::array kShortTextNames = {"title", "subject", "headline",
                                        "question"};
constexpr std::array kRowNumberNames = {"", "id", "idx", "index", "unnamed: 0"};
constexpr size_t kMaxFeatures = 256;

bool IsRowNumber(const std::string& column) {
  return std::ranges::count(kRowNumberNames, absl::AsciiStrToLower(column)) > 0;
}

Names LabelCandidates(const Names& columns, const v1::DataSpec& data,
                      Label kind) {
  if (!data.label_column().empty()) {
    return ColumnsAmong(columns, std::array{data.label_column().c_str()});
  }
  const bool number = kind == Label::kNumber;
  Names sure = number ? ColumnsAmong(columns, kSureNumberNames)
                      : ColumnsAmong(columns, kSureClassNames);
  if (!sure.empty()) return {sure[0]};
  Names found = number ? ColumnsAmong(columns, kNumberNames)
                       : ColumnsAmong(columns, kClassNames);
  // A click's other columns are features.
  for (const char* name : {"click", "clicked"}) {
    if (const auto at = FindColumn(found, name)) return {found[*at]};
  }
  return found;
}

Names TextLayout(const Names& columns, bool pairs) {
  for (const std::string_view layout : kTextLayouts) {
    Names found;
    const Names wanted = absl::StrSplit(layout, ',');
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
                         !LabelCandidates(columns, data, label).empty()
                   : HasUsualTextColumn(columns);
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

// Numbers count against words, because a date has some of both.
double CountWordsOfProse(std::string_view text) {
  double words = 0;
  // An address or a path is no prose, however many parts it has.
  const bool spaced = absl::StrContains(absl::StripAsciiWhitespace(text), ' ');
  ForEachWord(text.substr(0, 400), {}, [&](std::string_view word) {
    if (!absl::ascii_isascii(word[0])) {
      // A Chinese character comes alone, and is about half a word.
      words += word.size() == 3 ? 0.5 : 1;
    } else if (spaced && absl::ascii_isalnum(word[0])) {
      words += absl::ascii_isalpha(word[0]) ? 1 : -0.25;
    }
  });
  return words;
}

// Those of `candidates` whose first rows hold varied runs of words.
Names ProseColumns(TableReader& table, const Names& candidates) {
  constexpr int kSampledRows = 1000;
  struct Sample {
    size_t column;
    double values = 0, words = 0;
    absl::flat_hash_set<uint64_t> distinct;
  };
  std::vector<Sample> samples;
  for (size_t i = 0; i < std::min(candidates.size(), kMaxFeatures); ++i) {
    samples.push_back({FindColumn(table.columns(), candidates[i]).value_or(0)});
  }
  // Reading the rows reports any fault.
  for (int row = 0; row < kSampledRows && table.Next().value_or(false); ++row) {
    for (Sample& sample : samples) {
      const std::string value = table.Field(sample.column).value_or("");
      if (value.empty()) continue;
      ++sample.values;
      sample.words += CountWordsOfProse(value);
      sample.distinct.insert(HashText(value));
    }
  }
  Names prose;
  for (const Sample& sample : samples) {
    const std::string& name = table.columns()[sample.column];
    const bool named = !ColumnsAmong({name}, kShortTextNames).empty();
    // The names of classes or of sources repeat, and are short.
    const bool varied =
        2 * static_cast<double>(sample.distinct.size()) > sample.values;
    if (sample.words > 0 &&
        (named || sample.words >= (varied ? 3 : 5) * sample.values)) {
      prose.push_back(name);
    }
  }
  return prose;
}

// What a column's values look like.
struct Tally {
  size_t column;
  int64_t numbers = 0;
  int64_t words = 0;
  // Whether some are written as no quantity is.
  bool codes = false;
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
        tally.codes |= std::ranges::all_of(value, absl::ascii_isdigit) &&
                       (table.IsString(tally.column) ||
                        (value.size() > 1 && value[0] == '0'));
      } else if (++tally.words == 1) {
        tally.first_word = table.Fault(absl::StrCat(
            Quote(name), " holds numbers, but here ", Quote(value),
            "; correct it, or list the columns in data.categorical_columns"));
      }
    }
  }
  return absl::OkStatus();
}

// For a table of no known layout.
absl::StatusOr<Names> ChooseTexts(TableReader& table, const InputFile& file,
                                  const v1::DataSpec& data, bool pairs,
                                  bool guess) {
  constexpr char kField[] = "data.text_columns";
  Names others = table.columns();
  // A column such as label_text gives the answer away.
  std::erase_if(others, [&](const std::string& name) {
    return IsRowNumber(name) || FoldedName(name).starts_with("label") ||
           FoldedName(name) == FoldedName(data.label_column()) ||
           std::ranges::count(data.label_columns(), name) > 0;
  });
  const Names known = ColumnsAmong(others, kTextNames);
  if (!known.empty() &&
      (!guess || (!pairs && FoldedName(known[0]) == "text"))) {
    return Names{known[0]};
  }
  if (!guess) return Undetected(kField, file, table.columns());
  if (table.columns().size() == 1 && known.empty() && table.delimiter() != 0 &&
      data.column_names().empty()) {
    return FieldError(
        kField, absl::StrCat("the first line of ", Printable(file.name, 200),
                             ", ", Quote(table.columns()[0]),
                             ", may be a header or a row. Set this to it if it "
                             "is a header, or else set data.column_names"));
  }
  if (others.size() == 1) return others;
  Names texts = ProseColumns(table, others);
  // A tokenised data set often keeps its texts, which serve every model.
  if (Names ids = ColumnsAmong(others, std::array{+kIdsColumn});
      !ids.empty() && known.empty()) {
    if (texts.empty()) return ids;
    texts.push_back(ids[0]);
    return AmbiguousColumns(kField, file, texts);
  }
  if (texts.empty() || (!known.empty() && FoldedName(known[0]) == "text")) {
    const Names prose = std::exchange(texts, {});
    for (const std::string& name : others) {
      const bool named = prose.empty() ? std::ranges::count(known, name) > 0
                                       : name == known[0];
      if (named || std::ranges::count(prose, name) > 0) texts.push_back(name);
    }
    if (prose.empty() && texts.size() > 1) {
      return AmbiguousColumns(kField, file, texts);
    }
  }
  if (texts.empty()) return Undetected(kField, file, table.columns());
  if (texts.size() > (pairs ? 2 : 1)) {
    return AmbiguousColumns(kField, file, texts);
  }
  return texts;
}

}  // namespace

std::optional<size_t> FindColumn(const Names& columns, std::string_view name) {
  auto found = std::ranges::find(columns, name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, FoldedName(name), FoldedName);
  }
  if (found == columns.end()) return std::nullopt;
  return found - columns.begin();
}

Names ColumnsAmong(const Names& columns, std::span<const char* const> names) {
  Names found;
  for (const char* name : names) {
    if (const auto at = FindColumn(columns, name)) {
      found.push_back(columns[*at]);
    }
  }
  return found;
}

absl::StatusOr<size_t> RequireColumn(std::string_view field,
                                     const InputFile& file,
                                     const Names& columns,
                                     std::string_view name) {
  if (const auto at = FindColumn(columns, name)) return *at;
  return FieldError(field,
                    absl::StrCat(Printable(file.name, 200), " has no column ",
                                 Quote(name), "; ", Suggest(name, columns)));
}

absl::Status AmbiguousColumns(std::string_view field, const InputFile& file,
                              const Names& candidates) {
  if (candidates[0] == candidates[1]) {
    return DataError(
        file.name, absl::StrCat("has two columns named ", Quote(candidates[0]),
                                "; rename one"));
  }
  return FieldError(
      field, absl::StrCat("could be any of ", QuoteList(candidates), " in ",
                          Printable(file.name, 200), "; set it"));
}

absl::Status DetectLabelColumn(const InputFile& file, RowFormat::Label kind,
                               v1::DataSpec& data) {
  if (!data.label_column().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto table, OpenTable(file, data, kind));
  const Names found = LabelCandidates(table->columns(), data, kind);
  if (found.empty()) {
    return Undetected("data.label_column", file, table->columns());
  }
  if (found.size() > 1) {
    return AmbiguousColumns("data.label_column", file, found);
  }
  data.set_label_column(found[0]);
  return absl::OkStatus();
}

bool HasUsualTextColumn(const Names& columns) {
  return !TextLayout(columns, true).empty() ||
         !ColumnsAmong(columns, kTextNames).empty();
}

absl::Status DetectTextColumns(const InputFile& file, bool pairs, bool guess,
                               v1::DataSpec& data) {
  if (!data.text_columns().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const auto table,
      OpenTable(file, data,
                data.label_column().empty() ? Label::kNone : Label::kClass));
  Names texts = TextLayout(table->columns(), pairs);
  if (texts.empty()) {
    ASSIGN_OR_RETURN(texts, ChooseTexts(*table, file, data, pairs, guess));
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
    if (find_numbers && !category->Matches(name) && !tally.codes &&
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
