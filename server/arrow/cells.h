#ifndef RANKFOLD_SERVER_ARROW_CELLS_H_
#define RANKFOLD_SERVER_ARROW_CELLS_H_

#include <arrow/array.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace rankfold {

// Appends a value as the JSON that the Python client writes for it. One that
// JSON cannot hold, such as an image, is `{}`, and so a fault only if its
// column is used.
void AppendCell(const arrow::Array& array, int64_t index, std::string& json);

void AppendText(std::string_view text, std::string& json);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_ARROW_CELLS_H_
