#include "core/data/label_sets.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/columns.h"
#include "core/data/lists.h"
#include "core/data/splitter.h"
#include "core/data/values.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;

constexpr int kRowsOfLabelSample = 1000;
constexpr std::array kSetNames = {"labels", "label",  "tags",   "categories",
                                  "topics", "genres", "classes"};

std::optional<bool> FlagOf(std::string_view text) {
  const std::string value = absl::AsciiStrToLower(NormaliseLabel(text));
  if (value == "1" || value == "true" || value == "yes") return true;
  if (value.empty() || value == "0" || value == "false" || value == "no") {
    return false;
  }
  return std::nullopt;
}

Names SetColumnsAmong(const Names& columns) {
  Names found = ColumnsAmong(columns, kSetNames);
  if (!found.empty() && FoldedName(found[0]).starts_with("label")) {
    found.resize(1);
  }
  return found;
}

// Nothing for a list that cannot be read.
std::optional<Names> LabelsInCell(std::string_view cell,
                                  std::string_view separator) {
  cell = absl::StripAsciiWhitespace(cell);
  if (cell.starts_with('[')) return ParseList(cell);
  // As Python prints a tuple or a set.
  static const auto* const printed =
      new Splitter(*Splitter::Compile(R"(^(?:set)?\(\)$|^[({]['"\d].*[)}]$)"));
  if (printed->Matches(cell)) {
    absl::ConsumePrefix(&cell, "set");
    return ParseList(absl::StrCat("[", cell.substr(1, cell.size() - 2), "]"));
  }
  if (!separator.empty()) return Names(absl::StrSplit(cell, separator));
  const bool numbers =
      cell.find_first_not_of("0123456789 ") == std::string::npos;
  return Names(absl::StrSplit(cell, absl::ByAnyChar(numbers ? " " : ",;|")));
}

// Reading the rows reports any fault.
bool HoldsMultiHotLists(TableReader& table, size_t column) {
  size_t length = 0;
  for (int row = 0; row < kRowsOfLabelSample && table.Next().value_or(false);
       ++row) {
    const auto items = LabelsInCell(table.ListField(column).value_or(""), "");
    if (!items || items->size() < 2 ||
        (length > 0 && items->size() != length) ||
        !std::ranges::all_of(*items, [](const std::string& item) {
          return FlagOf(item).has_value();
        })) {
      return false;
    }
    length = items->size();
  }
  return length > 0;
}

Names FlagColumns(TableReader& table) {
  const Names& columns = table.columns();
  struct Counts {
    int flags = 0, others = 0;
  };
  std::vector<Counts> seen(columns.size());
  for (int row = 0; row < kRowsOfLabelSample && table.Next().value_or(false);
       ++row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string value = table.Field(i).value_or("[]");
      if (value.empty() || value == columns[i]) continue;
      // Some data sets mark an unlabelled row so.
      ++(FlagOf(value) || value == "-1" ? seen[i].flags : seen[i].others);
    }
  }
  // A few odd cells must not hide a label. Reading refuses them.
  Names flags;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (seen[i].flags > 3 * seen[i].others) flags.push_back(columns[i]);
  }
  return flags;
}

}  // namespace

absl::Status DetectLabelSets(const InputFile& file, v1::DataSpec& data) {
  if (!data.label_columns().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const auto table,
      TableReader::Open(
          file, {data.column_names().begin(), data.column_names().end()},
          [&](const Names& columns) {
            return columns.size() > 1 &&
                   (std::ranges::any_of(columns,
                                        [](const std::string& name) {
                                          return FoldedName(name).ends_with(
                                              "text");
                                        }) ||
                    !SetColumnsAmong(columns).empty() ||
                    (!data.label_column().empty() &&
                     FindColumn(columns, data.label_column())));
          }));
  const Names named = data.label_column().empty()
                          ? SetColumnsAmong(table->columns())
                          : Names{data.label_column()};
  if (named.size() == 1) {
    data.set_label_column(named[0]);
    if (const auto at = FindColumn(table->columns(), named[0]);
        at && !data.has_multi_hot() && HoldsMultiHotLists(*table, *at)) {
      data.set_multi_hot(true);
    }
    return absl::OkStatus();
  }
  const Names flags = named.empty() ? FlagColumns(*table) : Names();
  data.mutable_label_columns()->Assign(flags.begin(), flags.end());
  if (flags.size() > 1) return absl::OkStatus();
  return FieldError(
      "data.label_column",
      absl::StrCat(
          "cannot be detected among the columns of ", Printable(file.name, 200),
          " (", QuoteList(table->columns()),
          "). Set it, or data.label_columns if each label has a column. If "
          "that line is not the header, remove it or set data.column_names"));
}

absl::StatusOr<LabelSetReader> LabelSetReader::Open(const TableReader& table,
                                                    const InputFile& file,
                                                    const v1::DataSpec& data) {
  const bool one = data.label_columns().empty();
  std::vector<size_t> columns;
  for (const std::string& name :
       one ? Names{data.label_column()}
           : Names(data.label_columns().begin(), data.label_columns().end())) {
    ASSIGN_OR_RETURN(
        const size_t at,
        RequireColumn(one ? "data.label_column" : "data.label_columns", file,
                      table.columns(), name));
    columns.push_back(at);
  }
  return LabelSetReader(table, data, std::move(columns));
}

bool LabelSetReader::IsHeader() const {
  return table_.Field(columns_[0]).value_or("") ==
         table_.columns()[columns_[0]];
}

absl::StatusOr<Names> LabelSetReader::ReadColumns() const {
  Names labels;
  for (int i = 0; i < data_.label_columns_size(); ++i) {
    ASSIGN_OR_RETURN(const std::string value, table_.Field(columns_[i]));
    const std::optional<bool> flag = FlagOf(value);
    if (!flag) {
      return table_.Fault(absl::StrCat(
          Quote(data_.label_columns(i)), " holds ", Quote(value),
          "; write 0 or 1, or leave it out of data.label_columns"));
    }
    if (*flag) labels.push_back(data_.label_columns(i));
  }
  return labels;
}

absl::StatusOr<Names> LabelSetReader::ReadCell() const {
  const std::string name = Quote(table_.columns()[columns_[0]]);
  if (!table_.Has(columns_[0])) {
    return table_.Fault(
        absl::StrCat("has no key ", name, "; add it, with [] for no label"));
  }
  ASSIGN_OR_RETURN(const std::string cell, table_.ListField(columns_[0]));
  const std::optional<Names> items =
      LabelsInCell(cell, data_.label_separator());
  if (!items) {
    return table_.Fault(absl::StrCat(
        name, R"( is not a list of labels; write it like ["a", "b"])"));
  }
  Names labels;
  for (size_t i = 0; i < items->size(); ++i) {
    const std::string& item = (*items)[i];
    if (!data_.multi_hot()) {
      labels.push_back(NormaliseLabel(item));
    } else if (const std::optional<bool> flag = FlagOf(item); !flag) {
      return table_.Fault(absl::StrCat(name, " holds ", Quote(item),
                                       " among lists of 0 and 1; correct it, "
                                       "or set data.multi_hot to false"));
    } else if (*flag) {
      labels.push_back(absl::StrCat(i));
    }
  }
  return labels;
}

absl::StatusOr<Names> LabelSetReader::Read() const {
  ASSIGN_OR_RETURN(Names labels,
                   data_.label_columns().empty() ? ReadCell() : ReadColumns());
  std::erase(labels, "");
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  return labels;
}

}  // namespace rankfold
