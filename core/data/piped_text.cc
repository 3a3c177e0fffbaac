#include "core/data/piped_text.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "core/data/columns.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

constexpr char kSeparators[] = "\t,;|";

bool StartsJson(std::string_view line) {
  if (!line.starts_with('[') && !line.starts_with('{')) return false;
  const std::string_view rest =
      absl::StripLeadingAsciiWhitespace(line.substr(1));
  return rest.empty() || absl::StrContains("\"{[", rest[0]);
}

// Prose has a space after its commas, or digits around them.
bool HasSeparator(std::string_view line) {
  for (size_t i = 1; i + 1 < line.size(); ++i) {
    const bool in_number =
        absl::ascii_isdigit(line[i - 1]) && absl::ascii_isdigit(line[i + 1]);
    if (line[i] == '\t' || (absl::StrContains(kSeparators, line[i]) &&
                            line[i + 1] != ' ' && !in_number)) {
      return true;
    }
  }
  return false;
}

bool IsHeaderLine(std::string_view line, bool first, const v1::DataSpec& data) {
  std::vector<std::string> names = absl::StrSplit(
      absl::StrReplaceAll(line, {{"\"", ""}}), absl::ByAnyChar(kSeparators));
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  const bool words = std::ranges::none_of(names, [](const std::string& name) {
    return absl::StrContains(name, ' ');
  });
  const bool known =
      !data.text_columns().empty() && FindColumn(names, data.text_columns(0));
  return (HasSeparator(line) || (first && (words || names.size() == 1))) &&
         (known || HasUsualTextColumn(names));
}

}  // namespace

absl::StatusOr<bool> IsPipedText(const v1::DataSpec& data,
                                 const InputFile& file) {
  constexpr int kMostLines = 20;
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  int seen = 0;
  int separated = 0;
  while (seen < kMostLines) {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    const std::string_view line = absl::StripAsciiWhitespace(lines.line());
    if (line.empty()) continue;
    if (StartsJson(line) || line.starts_with(kFastTextLabel) ||
        IsHeaderLine(line, seen == 0, data)) {
      return false;
    }
    ++seen;
    separated += HasSeparator(line) ? 1 : 0;
  }
  if (seen == 0) return DataError(file.name, "is empty; give it some text");
  return separated < 2 || 2 * separated <= seen;
}

}  // namespace rankfold
