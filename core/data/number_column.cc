#include "core/data/number_column.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "common/text.h"
#include "core/data/splitter.h"
#include "core/data/values.h"

namespace rankfold {

void NumberColumn::Separator::Note(bool ambiguous, const std::string& cell,
                                   const TableReader& table) {
  is_decimal |= !ambiguous;
  if (!ambiguous || !doubt.ok()) return;
  doubt = table.Fault(absl::StrCat(
      "the ", name, " in ", Quote(cell),
      " may separate thousands; set data.decimal to point or comma"));
}

void NumberColumn::Read(std::string& cell, const TableReader& table) {
  if (cell.find_first_of(".,") == std::string::npos) return;
  if (decimal_ != v1::DataSpec::DECIMAL_UNSPECIFIED) {
    static const auto* const by_points =
        new Splitter(*Splitter::Compile(R"(^-?\d{1,3}(\.\d{3})+(,\d*)?$)"));
    static const auto* const by_commas =
        new Splitter(*Splitter::Compile(R"(^-?\d{1,3}(,\d{3})+(\.\d*)?$)"));
    const bool comma = decimal_ == v1::DataSpec::DECIMAL_COMMA;
    if ((comma ? by_points : by_commas)->Matches(cell)) {
      std::erase(cell, comma ? '.' : ',');
    }
    if (comma) absl::StrReplaceAll({{",", "."}}, &cell);
    return;
  }
  semicolons_ = table.delimiter() == ';';
  if (absl::StrContains(cell, '.')) {
    if (point_.doubt.ok() || !point_.is_decimal) {
      point_.Note(MayBeThousands(cell), cell, table);
    }
    return;
  }
  std::string pointed = absl::StrReplaceAll(cell, {{",", "."}});
  if (!ParseNumber(pointed).ok()) return;
  comma_.Note(!ParseNumber(cell).ok(), cell, table);
  cell = std::move(pointed);
}

absl::Status NumberColumn::Check() const {
  // Semicolons come from places where a point may separate thousands.
  if (comma_.is_decimal || (semicolons_ && !point_.is_decimal)) {
    RETURN_IF_ERROR(point_.doubt);
  }
  return comma_.is_decimal && !point_.is_decimal ? absl::OkStatus()
                                                 : comma_.doubt;
}

}  // namespace rankfold
