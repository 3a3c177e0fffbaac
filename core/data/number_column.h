#ifndef RANKFOLD_CORE_DATA_NUMBER_COLUMN_H_
#define RANKFOLD_CORE_DATA_NUMBER_COLUMN_H_

#include <string>

#include "absl/status/status.h"
#include "core/data/table_reader.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// A column of numbers. Only the whole column can show what the separator in
// 12.500 or 12,500 means, unless `data.decimal` says.
class NumberColumn {
 public:
  explicit NumberColumn(v1::DataSpec::Decimal decimal) : decimal_(decimal) {}

  // Gives a cell of the table's current row a decimal point.
  void Read(std::string& cell, const TableReader& table);

  // After the last row: an error unless those readings were the only ones.
  absl::Status Check() const;

 private:
  struct Separator {
    void Note(bool ambiguous, const std::string& cell,
              const TableReader& table);

    const char* name;
    bool is_decimal = false;
    absl::Status doubt;
  };

  v1::DataSpec::Decimal decimal_;
  Separator point_{"point"};
  Separator comma_{"comma"};
  bool semicolons_ = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_NUMBER_COLUMN_H_
