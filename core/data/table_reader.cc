#include "core/data/table_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "common/status.h"

namespace rankfold {

absl::StatusOr<std::unique_ptr<TableReader>> TableReader::Open(
    const InputFile& file, const std::vector<std::string>& column_names) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file));
  do {
    ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) return DataError(file.name, "is empty; give a file with rows");
  } while (lines.line().find_first_not_of(" \t,;") == std::string_view::npos);

  const std::string_view first = absl::StripAsciiWhitespace(lines.line());
  if (first == "[" || first == "{" || first.starts_with("[{")) {
    return lines.Fault(
        "is not JSON Lines; write one whole object on each line (jq -c '.[]' "
        "converts an array)");
  }
  if (first.starts_with('{') &&
      (column_names.empty() || first.ends_with('}'))) {
    return OpenJsonLines(std::move(lines));
  }
  return OpenDelimited(std::move(lines), column_names);
}

}  // namespace rankfold
