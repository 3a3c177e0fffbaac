#ifndef RANKFOLD_CORE_DATA_TABLE_READER_H_
#define RANKFOLD_CORE_DATA_TABLE_READER_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"

namespace rankfold {

// Reads the rows of a TSV, CSV or JSON Lines file. Blank rows are passed over.
class TableReader {
 public:
  // The content decides the format. `column_names` stand in for the header of
  // a TSV or CSV file that has none.
  static absl::StatusOr<std::unique_ptr<TableReader>> Open(
      const InputFile& file, const std::vector<std::string>& column_names);

  virtual ~TableReader() = default;

  // The header, or the keys of the first JSON object.
  virtual const std::vector<std::string>& columns() const = 0;

  // Moves to the next row. Returns false at the end.
  virtual absl::StatusOr<bool> Next() = 0;

  // A value of the current row. JSON's null is the empty string.
  virtual absl::StatusOr<std::string> Field(size_t column) const = 0;

  // Whether the row is so like several rows that a stray quote may have joined
  // them.
  virtual bool LooksMerged() const { return false; }

  // An error that names the file and the line on which the row starts.
  virtual absl::Status Fault(std::string_view problem) const = 0;
};

// For TableReader::Open. `lines` stands on the first line that is not blank.
absl::StatusOr<std::unique_ptr<TableReader>> OpenDelimited(
    LineReader lines, const std::vector<std::string>& column_names);
absl::StatusOr<std::unique_ptr<TableReader>> OpenJsonLines(LineReader lines);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TABLE_READER_H_
