// The labels of rows that have any number of them.

#ifndef RANKFOLD_CORE_DATA_LABEL_SETS_H_
#define RANKFOLD_CORE_DATA_LABEL_SETS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/data/table_reader.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// Fills in `label_column` and `multi_hot`, or else `label_columns`.
absl::Status DetectLabelSets(const InputFile& file, v1::DataSpec& data);

class LabelSetReader {
 public:
  // Both must outlive the result.
  static absl::StatusOr<LabelSetReader> Open(const TableReader& table,
                                             const InputFile& file,
                                             const v1::DataSpec& data);

  // Whether the current row repeats the header.
  bool IsHeader() const;

  // Those of the current row, in order and each once.
  absl::StatusOr<std::vector<std::string>> Read() const;

 private:
  LabelSetReader(const TableReader& table, const v1::DataSpec& data,
                 std::vector<size_t> columns)
      : table_(table), data_(data), columns_(std::move(columns)) {}

  absl::StatusOr<std::vector<std::string>> ReadColumns() const;
  absl::StatusOr<std::vector<std::string>> ReadCell() const;

  const TableReader& table_;
  const v1::DataSpec& data_;
  std::vector<size_t> columns_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LABEL_SETS_H_
