#include "core/data/table_reader.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace rankfold {
namespace {

using Names = std::vector<std::string>;

constexpr int kMostTitleLines = 20;

// Stands on the first line that is not blank, after `skipped` others.
absl::StatusOr<LineReader> OpenAt(const InputFile& file, int skipped) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  while (skipped >= 0) {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) return DataError(file.name, "is empty; give a file with rows");
    if (lines.line().find_first_not_of(" \t,;") != std::string_view::npos) {
      --skipped;
    }
  }
  return lines;
}

// Criteo's files have no header: a label unless they are for scoring, 13 whole
// numbers and 26 hashes. Returns no names for a line of any other kind.
Names CriteoColumns(std::string_view line) {
  const std::vector<std::string_view> fields =
      absl::StrSplit(line, absl::ByAnyChar("\t,;"));
  if (fields.size() != 39 && fields.size() != 40) return {};
  for (size_t i = 0; i < fields.size(); ++i) {
    const char* allowed =
        i + 26 < fields.size() ? "0123456789-. \"" : "0123456789abcdef \"";
    if (fields[i].find_first_not_of(allowed) != std::string_view::npos) {
      return {};
    }
  }
  Names names(fields.size() - 39, "label");
  for (int i = 1; i <= 13; ++i) names.push_back(absl::StrCat("I", i));
  for (int i = 1; i <= 26; ++i) names.push_back(absl::StrCat("C", i));
  return names;
}

}  // namespace

std::string FoldedName(std::string_view name) {
  std::string folded = absl::AsciiStrToLower(name);
  std::erase_if(folded,
                [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

absl::StatusOr<std::unique_ptr<TableReader>> TableReader::Open(
    const InputFile& file, const Names& column_names, HeaderTest is_header) {
  auto json = OpenJson(file, !column_names.empty());
  if (!json.ok() || *json != nullptr) return json;
  ASSIGN_OR_RETURN(LineReader lines, OpenAt(file, 0));
  if (column_names.empty() && absl::StripLeadingAsciiWhitespace(lines.line())
                                  .starts_with(kFastTextLabel)) {
    return OpenFastText(std::move(lines));
  }
  const Names names =
      column_names.empty() ? CriteoColumns(lines.line()) : column_names;
  auto table = OpenDelimited(std::move(lines), names);
  if (!names.empty() || (table.ok() && is_header((*table)->columns()))) {
    return table;
  }
  // A row of data may hold a word such as "click", but it is no wider than the
  // header above it.
  std::map<char, int64_t> widest;
  const auto is_wider = [&](const TableReader& candidate) {
    const int64_t width = std::ssize(candidate.columns()) -
                          std::ranges::count(candidate.columns(), "");
    int64_t& most = widest.try_emplace(candidate.delimiter(), 1).first->second;
    return std::exchange(most, std::max(most, width)) < width;
  };
  if (table.ok()) is_wider(**table);
  for (int skipped = 1; skipped <= kMostTitleLines; ++skipped) {
    auto later = OpenAt(file, skipped);
    if (!later.ok()) break;
    auto titled = OpenDelimited(*std::move(later), {});
    if (titled.ok() && is_wider(**titled) && is_header((*titled)->columns())) {
      return titled;
    }
  }
  return table;
}

}  // namespace rankfold
