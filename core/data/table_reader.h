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

// Reads the rows of a TSV, CSV or JSON Lines file. Blank rows are passed over.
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

  // Whether the row is so like several rows that a stray quote may have joined
  // them.
  virtual bool LooksMerged() const { return false; }

  // 0 for JSON.
  virtual char delimiter() const { return 0; }

  // The line on which the row starts.
  virtual int64_t line() const = 0;

  absl::Status Fault(std::string_view problem) const {
    return lines_.Fault(problem, line());
  }

 protected:
  explicit TableReader(LineReader lines) : lines_(std::move(lines)) {}

  LineReader& lines() { return lines_; }
  const LineReader& lines() const { return lines_; }

 private:
  LineReader lines_;
};

// For TableReader::Open. `lines` stands on the first line of the table, and so
// does `preview`.
absl::StatusOr<std::unique_ptr<TableReader>> OpenDelimited(
    LineReader lines, const std::vector<std::string>& column_names);
absl::StatusOr<std::unique_ptr<TableReader>> OpenJsonLines(LineReader lines,
                                                           LineReader preview);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TABLE_READER_H_
