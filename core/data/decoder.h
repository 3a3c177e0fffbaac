#ifndef RANKFOLD_CORE_DATA_DECODER_H_
#define RANKFOLD_CORE_DATA_DECODER_H_

#include <unicode/ucnv.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rankfold {

// Whether ICU knows the name.
bool IsKnownEncoding(const std::string& name);

// Turns a file's bytes into UTF-8, a part at a time.
class Decoder {
 public:
  // The encoding is that of a byte-order mark in `start`, or else `declared`,
  // or else UTF-8.
  static absl::StatusOr<Decoder> Open(std::string_view start,
                                      const std::string& declared);

  // Appends the next part to `text`; an empty part ends the file. Stops, and
  // returns false, at bytes that the encoding does not allow.
  bool Append(std::string_view bytes, std::string& text);

  const std::string& encoding() const { return encoding_; }
  bool has_mark() const { return has_mark_; }

 private:
  icu::LocalUConverterPointer converter_;
  std::string encoding_;
  bool has_mark_ = false;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_DECODER_H_
