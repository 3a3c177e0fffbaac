#ifndef RANKFOLD_CORE_DATA_JSON_OBJECTS_H_
#define RANKFOLD_CORE_DATA_JSON_OBJECTS_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/data/line_reader.h"

namespace rankfold {

// The text of each row of a JSON file: its lines, the items of its array, or
// what pandas writes as one object.
class JsonObjects {
 public:
  // Null if the file is not JSON. One that has `column_names` must look surely
  // so.
  static absl::StatusOr<std::unique_ptr<JsonObjects>> Open(
      const InputFile& file, bool has_column_names);

  virtual ~JsonObjects() = default;

  // Empty at the end. Valid until the next call.
  virtual absl::StatusOr<std::string_view> Next() = 0;

  // Of that row, in `unit`s.
  virtual int64_t number() const = 0;
  virtual std::string_view unit() const { return "row"; }
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_JSON_OBJECTS_H_
