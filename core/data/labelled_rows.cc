#include "core/data/labelled_rows.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;

// In order of preference.
constexpr std::array kLabelNames = {
    "gold_label", "label",     "labels",   "is_duplicate", "quality",
    "class",      "sentiment", "category", "target",       "y"};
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
                                   "content"};
constexpr std::array kRowNumberNames = {"", "id", "idx", "index", "unnamed: 0"};

// An exact match wins over one that differs in case.
std::optional<size_t> Find(const Names& columns, std::string_view name) {
  auto found = std::ranges::find(columns, name);
  if (found == columns.end()) {
    found = std::ranges::find_if(columns, [&](const std::string& column) {
      return absl::EqualsIgnoreCase(column, name);
    });
  }
  if (found == columns.end()) return std::nullopt;
  return found - columns.begin();
}

Names DetectText(const Names& columns, const std::string& label) {
  for (const std::string_view candidate : kTextNames) {
    const Names wanted = absl::StrSplit(candidate, ',');
    Names found;
    for (const std::string& name : wanted) {
      if (const auto at = Find(columns, name)) found.push_back(columns[*at]);
    }
    if (found.size() == wanted.size()) return found;
  }
  Names others;
  for (const std::string& column : columns) {
    if (!absl::EqualsIgnoreCase(column, label) &&
        std::ranges::count(kRowNumberNames, absl::AsciiStrToLower(column)) ==
            0) {
      others.push_back(column);
    }
  }
  return others.size() == 1 ? others : Names();
}

absl::StatusOr<std::unique_ptr<TableReader>> OpenTable(const v1::DataSpec& data,
                                                       const InputFile& file) {
  return TableReader::Open(
      file, Names(data.column_names().begin(), data.column_names().end()));
}

absl::StatusOr<size_t> Locate(const Names& columns, const std::string& name,
                              std::string_view field, const InputFile& file) {
  const std::optional<size_t> at = Find(columns, name);
  if (!at) {
    return FieldError(field,
                      absl::StrCat(Printable(file.name, 200), " has no column ",
                                   Quote(name), "; ", Suggest(name, columns)));
  }
  if (std::ranges::count(columns, columns[*at]) > 1) {
    return DataError(file.name, absl::StrCat("has two columns named ",
                                             Quote(name), "; rename one"));
  }
  return *at;
}

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace

std::string NormaliseLabel(std::string_view label) {
  label = absl::StripAsciiWhitespace(label);
  const size_t point = label.find('.');
  if (point == std::string_view::npos) return std::string(label);
  const std::string_view whole = label.substr(0, point);
  const bool is_integer =
      IsDigits(whole.substr(whole.starts_with('-') ? 1 : 0)) &&
      label.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string(is_integer ? whole : label);
}

absl::StatusOr<v1::DataSpec> DetectColumns(v1::DataSpec data,
                                           const InputFile& file) {
  ASSIGN_OR_RETURN(const auto table, OpenTable(data, file));
  const Names& columns = table->columns();
  const auto undetected = [&](std::string_view field) {
    return FieldError(
        field,
        absl::StrCat("cannot be detected among the columns of ",
                     Printable(file.name, 200), " (", QuoteList(columns),
                     "). Set it. If that line is not the header, remove it or "
                     "set data.column_names"));
  };
  for (const char* name : kLabelNames) {
    const auto at = Find(columns, name);
    if (at && data.label_column().empty()) data.set_label_column(columns[*at]);
  }
  if (data.label_column().empty()) return undetected("data.label_column");
  if (data.text_columns().empty()) {
    const Names texts = DetectText(columns, data.label_column());
    if (texts.empty()) return undetected("data.text_columns");
    data.mutable_text_columns()->Assign(texts.begin(), texts.end());
  }
  return data;
}

absl::StatusOr<ReadReport> ForEachLabelledRow(
    const v1::DataSpec& data, const InputFile& file,
    absl::FunctionRef<absl::Status(const LabelledRow&)> visit) {
  ASSIGN_OR_RETURN(const auto table, OpenTable(data, file));
  const Names& columns = table->columns();
  ASSIGN_OR_RETURN(const size_t label, Locate(columns, data.label_column(),
                                              "data.label_column", file));
  std::vector<size_t> texts;
  for (const std::string& name : data.text_columns()) {
    ASSIGN_OR_RETURN(texts.emplace_back(),
                     Locate(columns, name, "data.text_columns", file));
    if (texts.back() == label) {
      return FieldError("data.text_columns",
                        "includes the label column; remove it");
    }
  }
  LabelledRow row{.texts = Names(texts.size())};
  ReadReport report;
  bool has_plus = false;
  bool has_minus = false;
  while (true) {
    ASSIGN_OR_RETURN(const bool more, table->Next());
    if (!more) return report;
    if (report.warning.empty() && table->LooksMerged()) {
      report.warning = table
                           ->Fault(
                               "a quoted text holds lines that look like rows. "
                               "If the quote is a "
                               "stray one, remove it.")
                           .message();
    }
    ASSIGN_OR_RETURN(row.label, table->Field(label));
    row.label = NormaliseLabel(row.label);
    bool has_text = false;
    bool is_header = row.label == columns[label];
    for (size_t i = 0; i < texts.size(); ++i) {
      ASSIGN_OR_RETURN(row.texts[i], table->Field(texts[i]));
      absl::StripAsciiWhitespace(&row.texts[i]);
      has_text |= !row.texts[i].empty();
      is_header &= row.texts[i] == columns[texts[i]];
    }
    // Joining files repeats the header, which must not become a class.
    if (is_header) continue;
    has_plus |= row.label == "+";
    has_minus |= row.label == "-";
    if (has_plus && has_minus) {
      return table->Fault(
          R"(the label "-" means no label; rename "+" and "-")");
    }
    // GLUE writes "-" where the annotators did not agree.
    if (!has_text || row.label.empty() || row.label == "-") {
      ++report.skipped;
    } else if (const absl::Status status = visit(row); !status.ok()) {
      return table->Fault(status.message());
    }
  }
}

}  // namespace rankfold
