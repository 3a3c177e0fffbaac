#include "server/api/request_limits.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/text.h"

namespace rankfold {

absl::Status CheckRequestSize(const v1::JobSpec& spec,
                              const InputHashes& inputs) {
  constexpr size_t kMaxSpecBytes = 8 << 10;
  constexpr size_t kMaxListBytes = 256 << 10;
  // A file that comes with the call has no hash, and counts as if it had.
  constexpr size_t kHashBytes = 64;
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return FieldError("spec", "is larger than 8 KiB; shorten its names");
  }
  size_t bytes = 0;
  for (const auto& [name, sha256] : inputs) {
    bytes += name.size() + (sha256.empty() ? kHashBytes : sha256.size());
  }
  if (bytes <= kMaxListBytes) return absl::OkStatus();
  return FieldError("inputs",
                    "is larger than 256 KiB; list only the spec's files",
                    "INVALID_REQUEST");
}

absl::Status CheckFileSize(int64_t bytes, int64_t limit) {
  if (bytes <= limit) return absl::OkStatus();
  return Error(
      absl::StatusCode::kInvalidArgument, "FILE_TOO_LARGE",
      absl::StrCat("a file may have ", FormatBytes(limit),
                   " on this server; gzip it, or split it into shards"));
}

}  // namespace rankfold
