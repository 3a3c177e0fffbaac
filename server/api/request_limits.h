#ifndef RANKFOLD_SERVER_API_REQUEST_LIMITS_H_
#define RANKFOLD_SERVER_API_REQUEST_LIMITS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "server/api/corpus_cache.h"

namespace rankfold {

absl::Status CheckRequestSize(const v1::JobSpec& spec,
                              const InputHashes& inputs);

absl::Status CheckFileSize(int64_t bytes, int64_t limit);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_REQUEST_LIMITS_H_
