#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

// A tab if there is one outside quotes, or else the commonest candidate.
char GuessDelimiter(std::string_view line) {
  std::string bare;
  bool quoted = false;
  for (const char c : line) {
    quoted ^= c == '"';
    if (!quoted) bare += c;
  }
  // An open quote in a TSV file must not hide its tabs.
  if (absl::StrContains(quoted ? line : bare, '\t')) return '\t';
  return std::ranges::max({',', ';', '|'}, {},
                          [&](char c) { return std::ranges::count(bare, c); });
}

bool IsBlank(const std::string& field) {
  return absl::StripAsciiWhitespace(field).empty();
}

class DelimitedReader : public TableReader {
 public:
  explicit DelimitedReader(LineReader lines) : TableReader(std::move(lines)) {}

  absl::Status Start(const std::vector<std::string>& column_names) {
    if (lines().line().size() == 5 && lines().line().starts_with("sep=")) {
      delimiter_ = lines().line().back();  // Excel's own hint.
      RETURN_IF_ERROR(lines().Next().status());
    } else {
      delimiter_ = GuessDelimiter(lines().line());
    }
    // In GLUE's TSV files a quote is an ordinary character. A quoted header
    // shows that a CSV writer made the file.
    quotes_ = delimiter_ != '\t' ||
              absl::StrContainsIgnoreCase(lines().name(), ".csv") ||
              (column_names.empty() && lines().line().starts_with('"'));
    columns_ = column_names;
    RETURN_IF_ERROR(Split());
    row_pending_ = !column_names.empty();
    if (!row_pending_) columns_ = fields_;
    for (std::string& column : columns_) absl::StripAsciiWhitespace(&column);
    return absl::OkStatus();
  }

  const std::vector<std::string>& columns() const override { return columns_; }

  absl::StatusOr<bool> Next() override {
    do {
      if (std::exchange(row_pending_, false)) continue;
      ASSIGN_OR_RETURN(const bool more, lines().Next());
      if (!more) return false;
      RETURN_IF_ERROR(Split());
    } while (std::ranges::all_of(fields_, IsBlank));
    // Spreadsheets add empty columns on the right, or leave them off.
    while (fields_.size() > columns_.size() && IsBlank(fields_.back())) {
      fields_.pop_back();
    }
    while (fields_.size() < columns_.size() &&
           columns_[fields_.size()].empty()) {
      fields_.emplace_back();
    }
    if (fields_.size() == columns_.size()) return true;
    return Fault(absl::StrCat(
        "has ", fields_.size(), " fields, not ", columns_.size(), "; ",
        quotes_ ? "put quotes around a text that holds the separator or a "
                  "line break"
                : "a text in a TSV file cannot hold a tab or a line break, so "
                  "use CSV or JSON Lines for those",
        ", or add the missing field"));
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    return fields_[column];
  }

  bool LooksMerged() const override {
    return std::ranges::any_of(fields_, [&](const std::string& field) {
      const auto breaks = std::ranges::count(field, '\n');
      return breaks >= 2 && std::abs(std::ranges::count(field, delimiter_) -
                                     breaks * (std::ssize(columns_) - 1)) <
                                std::ssize(columns_) - 1;
    });
  }

  char delimiter() const override { return delimiter_; }

  int64_t line() const override { return first_line_; }

 private:
  // Fills fields_ from the row that starts on the current line.
  absl::Status Split() {
    first_line_ = lines().number();
    // With one column, a comma is just a part of the text.
    if (columns_.size() == 1 && !(quotes_ && lines().line().starts_with('"'))) {
      fields_ = {std::string(lines().line())};
      return absl::OkStatus();
    }
    if (!quotes_) {
      fields_ = absl::StrSplit(lines().line(), delimiter_);
      return absl::OkStatus();
    }
    fields_.clear();
    row_bytes_ = 0;
    std::string_view rest = lines().line();
    while (true) {
      std::string& field = fields_.emplace_back();
      const size_t start = rest.find_first_not_of(' ');
      if (start != std::string_view::npos && rest[start] == '"') {
        ASSIGN_OR_RETURN(rest, ReadQuoted(rest.substr(start + 1), field));
      } else {
        field = rest.substr(0, rest.find(delimiter_));
        rest.remove_prefix(field.size());
      }
      if (rest.empty()) return absl::OkStatus();
      rest.remove_prefix(1);
    }
  }

  // Reads up to the closing quote, and returns what follows it on its line.
  absl::StatusOr<std::string_view> ReadQuoted(std::string_view rest,
                                              std::string& field) {
    while (true) {
      const size_t quote = rest.find('"');
      field += rest.substr(0, quote);
      if (quote == std::string_view::npos) {
        field += lines().ending();
        row_bytes_ += lines().line().size() + 1;
        ASSIGN_OR_RETURN(const bool more, lines().Next());
        if (!more || row_bytes_ > kMaxRowBytes) {
          return Fault("a quote is not closed; close it, or write it as \"\"");
        }
        rest = lines().line();
        continue;
      }
      rest.remove_prefix(quote + 1);
      if (!rest.starts_with('"')) break;
      field += '"';
      rest.remove_prefix(1);
    }
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    if (rest.empty() || rest.front() == delimiter_) return rest;
    return Fault(
        "text follows a closing quote; write a quote inside a field as \"\"");
  }

  char delimiter_ = ',';
  bool quotes_ = true;
  // Whether fields_ holds the first row of a file with no header.
  bool row_pending_ = false;
  int64_t first_line_ = 0;
  size_t row_bytes_ = 0;
  std::vector<std::string> columns_;
  std::vector<std::string> fields_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableReader>> OpenDelimited(
    LineReader lines, const std::vector<std::string>& column_names) {
  auto reader = std::make_unique<DelimitedReader>(std::move(lines));
  RETURN_IF_ERROR(reader->Start(column_names));
  return reader;
}

}  // namespace rankfold
