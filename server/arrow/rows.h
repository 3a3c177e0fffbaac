#ifndef RANKFOLD_SERVER_ARROW_ROWS_H_
#define RANKFOLD_SERVER_ARROW_ROWS_H_

#include <arrow/record_batch.h>

#include <ostream>
#include <string>
#include <vector>

namespace rankfold {

struct RowOptions {
  // Whether a Hugging Face data set's labels get their names.
  bool name_classes = true;
  // The names of the folders above a partition's file, such as `year=2024`.
  std::vector<std::string> partitions;
};

// Writes a line with the columns' names, and then a JSON object on a line for
// each row.
arrow::Status WriteRows(arrow::RecordBatchReader& reader,
                        const RowOptions& options, std::ostream& output);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_ARROW_ROWS_H_
