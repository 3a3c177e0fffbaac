#ifndef RANKFOLD_CORE_PRETRAINED_CONFIG_READER_H_
#define RANKFOLD_CORE_PRETRAINED_CONFIG_READER_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/families/config.h"

namespace rankfold {

// Reads a config.json. A setting that Rankfold's models lack is refused by its
// key.
absl::StatusOr<StoredConfig> ReadStoredConfig(std::string_view name,
                                              std::string_view text);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PRETRAINED_CONFIG_READER_H_
