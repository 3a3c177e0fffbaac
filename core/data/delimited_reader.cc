#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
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

// Whether the quotes in some lines of a TSV file are a CSV writer's. That one
// leaves no quote in a bare field, and quotes no field without a reason.
class QuoteSurvey {
 public:
  // Returns false once they cannot be.
  bool Add(std::string_view line) {
    while (true) {
      if (!open_ && absl::ConsumePrefix(&line, "\"")) {
        open_ = true;
        needed_ = line.starts_with(' ');
      }
      const size_t stop = line.find_first_of(open_ ? "\"" : "\"\t");
      if (stop == std::string_view::npos) {
        needed_ = true;
        return true;
      }
      if (!open_ && line[stop] == '"') return false;
      needed_ |=
          line.substr(0, stop).find_first_of("\t,;") != std::string_view::npos;
      line.remove_prefix(stop + 1);
      if (!open_) continue;
      if (absl::ConsumePrefix(&line, "\"")) {
        needed_ = true;
        continue;
      }
      open_ = false;
      if (!needed_ || !(line.empty() || line.starts_with('\t'))) return false;
    }
  }

  bool open() const { return open_; }

 private:
  bool open_ = false;
  bool needed_ = false;
};

// Judges by the 4 MiB from `first_line` on.
absl::StatusOr<bool> HasCsvQuotes(const InputFile& file, int64_t first_line) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  QuoteSurvey survey;
  for (size_t bytes = 0; bytes <= (survey.open() ? 2 : 1) * kMaxRowBytes;) {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    if (lines.number() < first_line) continue;
    if (!survey.Add(lines.line())) return false;
    bytes += lines.line().size() + 1;
  }
  return !survey.open();
}

class DelimitedReader : public TableReader {
 public:
  explicit DelimitedReader(LineReader lines) : lines_(std::move(lines)) {}

  absl::Status Start(const std::vector<std::string>& column_names) {
    if (lines_.line().size() == 5 && lines_.line().starts_with("sep=")) {
      delimiter_ = lines_.line().back();  // Excel's own hint.
      RETURN_IF_ERROR(lines_.Next().status());
    } else {
      delimiter_ = GuessDelimiter(lines_.line());
    }
    // In GLUE's TSV files a quote is an ordinary character. A quoted header
    // shows that a CSV writer made the file.
    quotes_ = lines_.file().quoted;
    if (!quotes_ &&
        (delimiter_ != '\t' ||
         absl::StrContainsIgnoreCase(lines_.name(), ".csv") ||
         (column_names.empty() && lines_.line().starts_with('"')))) {
      quotes_ = true;
    }
    // The header of "a, b" shows that the space is not a part of the text.
    spaced_ = column_names.empty() &&
              absl::StrContains(lines_.line(), std::string{delimiter_, ' '});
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
      ASSIGN_OR_RETURN(const bool more, lines_.Next());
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
    if (!lines_.file().quoted && LooksMerged()) {
      return Fault(
          "a quoted text holds lines that look like rows. Remove the quote if "
          "it is a stray one, or else set data.quoting to csv");
    }
    if (fields_.size() == columns_.size()) return true;
    return Fault(absl::StrCat(
        "has ", fields_.size(), " fields, not ", columns_.size(), "; ",
        quotes_.value_or(true)
            ? "put quotes around a text that holds the separator or a "
              "line break"
            : "this file's quotes are taken as ordinary characters, so check "
              "data.quoting",
        ", or add the missing field"));
  }

  absl::StatusOr<std::string> Field(size_t column) const override {
    return fields_[column];
  }

  char delimiter() const override { return delimiter_; }

  int64_t line() const override { return first_line_; }
  std::string Place() const override { return PlaceIn(lines_.name(), line()); }

 private:
  // Whether the row is so like several that a stray quote may have joined them.
  bool LooksMerged() const {
    const int64_t separators = std::ssize(columns_) - 1;
    for (int64_t column = 0; column < std::ssize(fields_); ++column) {
      const std::string_view field = fields_[column];
      const auto breaks = std::ranges::count(field, '\n');
      if (breaks == 0 || separators == 0 ||
          std::ranges::count(field, delimiter_) != breaks * separators) {
        continue;
      }
      // Its first line would be the rest of a row.
      const std::string_view first =
          field.substr(0, field.find_first_of("\r\n"));
      if (std::ranges::count(first, delimiter_) != separators - column ||
          first.ends_with(delimiter_)) {
        continue;
      }
      // In prose, a space follows a comma or a semicolon.
      if (spaced_ || !absl::StrContains(field, std::string{delimiter_, ' '})) {
        return true;
      }
    }
    return false;
  }

  // Fills fields_ from the row that starts on the current line.
  absl::Status Split() {
    first_line_ = lines_.number();
    if (!quotes_ && absl::StrContains(lines_.line(), '"')) {
      ASSIGN_OR_RETURN(quotes_, HasCsvQuotes(lines_.file(), first_line_));
    }
    const bool quotes = quotes_.value_or(false);
    // With one column, a comma is just a part of the text.
    if (columns_.size() == 1 && !(quotes && lines_.line().starts_with('"'))) {
      fields_ = {std::string(lines_.line())};
      return absl::OkStatus();
    }
    if (!quotes) {
      fields_ = absl::StrSplit(lines_.line(), delimiter_);
      return absl::OkStatus();
    }
    fields_.clear();
    row_bytes_ = 0;
    std::string_view rest = lines_.line();
    while (true) {
      std::string& field = fields_.emplace_back();
      const size_t start = rest.find_first_not_of(' ');
      if (start != std::string_view::npos && rest[start] == '"') {
        ASSIGN_OR_RETURN(rest, ReadQuoted(rest.substr(start + 1), field));
      } else {
        field = rest.substr(0, rest.find(delimiter_));
        rest.remove_prefix(field.size());
        if (spaced_) absl::StripLeadingAsciiWhitespace(&field);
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
        field += lines_.ending();
        row_bytes_ += lines_.line().size() + 1;
        ASSIGN_OR_RETURN(const bool more, lines_.Next());
        if (!more || row_bytes_ > kMaxRowBytes) {
          return Fault("a quote is not closed; close it, or write it as \"\"");
        }
        rest = lines_.line();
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

  LineReader lines_;
  char delimiter_ = ',';
  // In a TSV file, nothing until the first quote.
  std::optional<bool> quotes_;
  bool spaced_ = false;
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
