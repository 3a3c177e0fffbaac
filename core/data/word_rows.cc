#include "core/data/word_rows.h"

#include <array>
#include <ranges>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"
#include "core/data/conll.h"
#include "core/data/lists.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;

constexpr std::array kWordNames = {"tokens", "words", "token",
                                   "word",   "text",  "sentence"};
constexpr std::array kTagNames = {"ner_tags", "tags", "labels", "label",
                                  "tag",      "ner",  "upos",   "pos_tags"};

constexpr std::array kSentenceNames = {"sentence_id",  "sentence #",
                                       "sentence_idx", "sentence_number",
                                       "sent_id",      "sentence"};

std::string FirstPresent(const Names& columns,
                         std::span<const char* const> names) {
  const Names found = ColumnsAmong(columns, names);
  return found.empty() ? "" : found[0];
}

// Null for a file that is no table.
absl::StatusOr<std::unique_ptr<TableReader>> OpenWordTable(
    const v1::DataSpec& data, const InputFile& file) {
  const Names given(data.column_names().begin(), data.column_names().end());
  const auto has_words = [&](const Names& columns) {
    return !FirstPresent(columns, kWordNames).empty() ||
           (!data.text_columns().empty() &&
            FindColumn(columns, data.text_columns(0)));
  };
  auto json = OpenJson(file, !given.empty());
  if (!json.ok() || *json != nullptr) return json;
  auto table = TableReader::Open(file, given, has_words);
  if (!given.empty() || absl::StrContainsIgnoreCase(file.name, ".csv")) {
    return table;
  }
  if (!table.ok() || !has_words((*table)->columns())) return nullptr;
  // A CoNLL file may have such a header, or start with such a word.
  const bool lists =
      (*table)->Next().value_or(false) &&
      std::ranges::any_of(
          std::views::iota(size_t{0}, (*table)->columns().size()),
          [&](size_t i) {
            return absl::StrContains((*table)->Field(i).value_or(""), ' ') ||
                   ParseList((*table)->Field(i).value_or(""));
          });
  const bool numbered =
      (*table)->columns().size() > 2 &&
      !FirstPresent((*table)->columns(), kSentenceNames).empty();
  if (!(lists || numbered) ||
      ((*table)->columns().size() == 1 && !file.name.ends_with(".tsv"))) {
    return nullptr;
  }
  return TableReader::Open(file, given, has_words);
}

// A list, or items with spaces between them.
Names ItemsOf(const std::string& cell) {
  return ParseList(cell).value_or(Names(
      absl::StrSplit(cell, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty())));
}

bool NamesWords(const std::string& column) {
  return !FirstPresent({column}, std::span(kWordNames).first(4)).empty();
}

// Reading the rows reports any fault.
bool HasAWordInEachRow(TableReader& table, size_t words) {
  constexpr int kSampleRows = 200;
  int rows = 0;
  int single = 0;
  for (; rows < kSampleRows && table.Next().value_or(false); ++rows) {
    const std::string cell = table.ListField(words).value_or("");
    single += !ParseList(cell) && ItemsOf(cell).size() == 1 ? 1 : 0;
  }
  return rows > 1 && 10 * single >= 9 * rows;
}

// A sentence ends where its id changes or, with no ids, at a blank line.
absl::StatusOr<ReadReport> GroupWords(TableReader& table, size_t words,
                                      std::optional<size_t> tags,
                                      RowVisitor visit) {
  constexpr size_t kMostWords = 1000;
  Names others = table.columns();
  others[words].clear();
  const std::string id_name = FirstPresent(others, kSentenceNames);
  const std::optional<size_t> ids =
      id_name.empty() ? std::nullopt : FindColumn(others, id_name);
  Row row;
  std::string id;
  std::string place;
  int64_t line = 0;
  while (true) {
    ASSIGN_OR_RETURN(const bool more, table.Next());
    const std::string next_id =
        more && ids ? table.Field(*ids).value_or("") : "";
    const bool ends = !more || (ids ? !next_id.empty() && next_id != id
                                    : table.line() > line + 1);
    if (ends && !row.words.empty()) {
      row.fields = {absl::StrJoin(row.words, " ")};
      const absl::Status status = visit(row);
      if (absl::IsInvalidArgument(status)) {
        return DataError(place, status.message());
      }
      RETURN_IF_ERROR(status);
      row.words.clear();
    }
    if (!more) return ReadReport{.lines = line};
    line = table.line();
    if (row.words.empty()) {
      row = {.line = line, .place = [&] { return place; }};
      id = next_id;
      place = table.Place();
      if (tags) row.labels.emplace();
    }
    ASSIGN_OR_RETURN(const std::string word, table.Field(words));
    row.words.emplace_back(absl::StripAsciiWhitespace(word));
    if (row.words.size() > kMostWords * (ids ? 100 : 1)) {
      return table.Fault(
          "has a word in each row, and no end of a sentence for too long; add "
          "a column sentence_id, or blank lines");
    }
    if (!tags || !row.labels) continue;
    ASSIGN_OR_RETURN(const std::string tag, table.Field(*tags));
    if (row.labels->emplace_back(absl::StripAsciiWhitespace(tag)).empty()) {
      return table.Fault("has no tag; give one, such as O");
    }
  }
}

absl::Status ReadWords(const TableReader& table, size_t words,
                       std::optional<size_t> tags, Row& row) {
  const std::string& name = table.columns()[words];
  if (!table.Has(words)) {
    return table.Fault(absl::StrCat("has no key ", Quote(name),
                                    "; add it, with [] for no words"));
  }
  ASSIGN_OR_RETURN(const std::string cell, table.ListField(words));
  // A text may be in brackets too.
  const bool listed = NamesWords(name) || !table.Field(words).ok();
  row.words = tags || listed ? ItemsOf(cell) : Names();
  row.fields = {tags || listed ? absl::StrJoin(row.words, " ") : cell};
  if (!tags) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string own, table.ListField(*tags));
  const size_t count = row.labels.emplace(ItemsOf(own)).size();
  if (count == row.words.size() || count == 0) return absl::OkStatus();
  return table.Fault(absl::StrCat("has ", row.words.size(), " words and ",
                                  count, " tags; give one tag for each word"));
}

}  // namespace

absl::StatusOr<bool> HasTextsOnLines(const v1::JobSpec& spec,
                                     const InputFile& file) {
  if (ReadsLabels(spec)) return false;
  ASSIGN_OR_RETURN(const auto table, OpenWordTable(spec.data(), file));
  if (table != nullptr) return false;
  ASSIGN_OR_RETURN(const bool conll, LooksLikeConll(file));
  return !conll;
}

absl::Status DetectWordColumns(const InputFile& file, v1::JobSpec& spec) {
  v1::DataSpec& data = *spec.mutable_data();
  ASSIGN_OR_RETURN(const auto table, OpenWordTable(data, file));
  const Names columns =
      table == nullptr ? Names{"tokens", "tags"} : table->columns();
  if (data.text_columns().empty()) {
    data.add_text_columns(FirstPresent(columns, kWordNames));
  }
  const bool tagged = ReadsLabels(spec);
  if (tagged && data.label_column().empty()) {
    data.set_label_column(FirstPresent(columns, kTagNames));
  }
  if (!data.text_columns(0).empty() &&
      !(tagged && data.label_column().empty())) {
    return absl::OkStatus();
  }
  return FieldError(
      data.text_columns(0).empty() ? "data.text_columns" : "data.label_column",
      absl::StrCat("cannot be detected among the columns of ",
                   Printable(file.name, 200), " (", QuoteList(columns),
                   "). Set it. Each row needs a list of words and one of tags, "
                   "unless the file is CoNLL"));
}

absl::StatusOr<ReadReport> ForEachWordRow(const v1::JobSpec& spec,
                                          const InputFile& file,
                                          RowVisitor visit) {
  const v1::DataSpec& data = spec.data();
  ASSIGN_OR_RETURN(const auto table, OpenWordTable(data, file));
  if (table == nullptr) {
    return ForEachSentence(data, ReadsLabels(spec), file, visit);
  }
  ASSIGN_OR_RETURN(
      const size_t words,
      RequireColumn(
          "data.text_columns", file, table->columns(),
          data.text_columns().empty() ? kWordNames[0] : data.text_columns(0)));
  std::optional<size_t> tags;
  if (ReadsLabels(spec)) {
    ASSIGN_OR_RETURN(tags,
                     RequireColumn("data.label_column", file, table->columns(),
                                   data.label_column()));
  }
  ASSIGN_OR_RETURN(const auto sample, OpenWordTable(data, file));
  if (sample != nullptr && (tags || NamesWords(table->columns()[words])) &&
      HasAWordInEachRow(*sample, words)) {
    return GroupWords(*table, words, tags, visit);
  }
  ReadReport report;
  Row row{.place = [&] { return table->Place(); }};
  while (true) {
    ASSIGN_OR_RETURN(const bool more, table->Next());
    if (!more) return report;
    report.lines = row.line = table->line();
    RETURN_IF_ERROR(ReadWords(*table, words, tags, row));
    if (row.labels && row.labels->empty()) {
      ++report.skipped;
    } else {
      RETURN_IF_ERROR(table->WithPlace(visit(row)));
    }
  }
}

}  // namespace rankfold
