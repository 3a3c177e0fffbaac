#ifndef RANKFOLD_CORE_DATA_TABLE_READER_H_
#define RANKFOLD_CORE_DATA_TABLE_READER_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/data/line_reader.h"

namespace rankfold {

// Without case, spaces, `_` and `-`, in which names of one column may differ.
std::string FoldedName(std::string_view name);

// Reads the rows of a TSV, CSV, JSON, Parquet, Arrow or fastText file. Blank
// rows are passed over.
class TableReader {
 public:
  using HeaderTest = absl::FunctionRef<bool(const std::vector<std::string>&)>;

  // The content decides the format. `column_names` stand in for the header of
  // a TSV or CSV file that has none. Title lines are passed over if a later
  // line passes `is_header` and has more fields than they do.
  static absl::StatusOr<std::unique_ptr<TableReader>> Open(
      const InputFile& file, const std::vector<std::string>& column_names,
      HeaderTest is_header);

  virtual ~TableReader() = default;

  // The header, or the keys of the first JSON objects.
  virtual const std::vector<std::string>& columns() const = 0;

  // Moves to the next row. Returns false at the end.
  virtual absl::StatusOr<bool> Next() = 0;

  // A value of the current row. In JSON, null and a missing key are the empty
  // string.
  virtual absl::StatusOr<std::string> Field(size_t column) const = 0;

  // The same, but it may also be a JSON array, as its text.
  virtual absl::StatusOr<std::string> ListField(size_t column) const {
    return Field(column);
  }

  // Only JSON can lack a key, or tell a string from a number.
  virtual bool Has(size_t column) const { return true; }
  virtual bool IsString(size_t column) const { return false; }
  virtual size_t width() const { return columns().size(); }

  // 0 unless it is TSV or CSV.
  virtual char delimiter() const { return 0; }

  // The line on which the row starts, or its number in a JSON document.
  virtual int64_t line() const = 0;

  // Such as "train.csv, line 3".
  virtual std::string Place() const = 0;

  absl::Status Fault(std::string_view problem) const {
    return DataError(Place(), problem);
  }
  // Gives a complaint about the current row its place.
  absl::Status WithPlace(const absl::Status& status) const {
    return absl::IsInvalidArgument(status) ? Fault(status.message()) : status;
  }
};

// For TableReader::Open. `lines` stands on the first line of the table.
absl::StatusOr<std::unique_ptr<TableReader>> OpenDelimited(
    LineReader lines, const std::vector<std::string>& column_names);
std::unique_ptr<TableReader> OpenFastText(LineReader lines);
// Null if the file is neither JSON nor a table that Arrow turns into JSON.
absl::StatusOr<std::unique_ptr<TableReader>> OpenJson(const InputFile& file,
                                                      bool has_column_names);

inline constexpr std::string_view kFastTextLabel = "__label__";

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TABLE_READER_H_
