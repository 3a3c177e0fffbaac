#ifndef RANKFOLD_CLIENT_SPEC_TEXT_H_
#define RANKFOLD_CLIENT_SPEC_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rankfold {

// A spec file's content as UTF-8 that a YAML parser reads, line for line. The
// encoding is what a byte-order mark says, or else UTF-8. An error's message
// starts with "line N: ".
absl::StatusOr<std::string> DecodeSpec(std::string_view bytes);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_SPEC_TEXT_H_
