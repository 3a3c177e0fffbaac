#include "client/output_file.h"

#include <fcntl.h>

#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr char kReason[] = "OUTPUT_EXISTS";

}  // namespace

absl::Status OutputExists(const std::filesystem::path& path) {
  return Error(absl::StatusCode::kAlreadyExists, kReason,
               absl::StrCat(Printable(path.native(), 300),
                            " exists, and would be replaced; choose another "
                            "--out, or pass --overwrite"));
}

bool IsOutputExists(const absl::Status& status) {
  return ReasonOf(status) == kReason;
}

absl::Status WriteOutputFile(const std::filesystem::path& path,
                             std::string_view content, bool overwrite) {
  std::error_code ignored;
  if (!overwrite && std::filesystem::is_regular_file(path, ignored)) {
    const absl::StatusOr<std::string> held = ReadFile(path, content.size());
    if (!held.ok() || !content.starts_with(*held)) return OutputExists(path);
    if (*held == content) return absl::OkStatus();
  }
  const bool exclusive = !overwrite && !std::filesystem::exists(path, ignored);
  const absl::StatusOr<Descriptor> file = Descriptor::Open(
      path, O_WRONLY | O_CREAT | (exclusive ? O_EXCL : O_TRUNC));
  if (absl::IsAlreadyExists(file.status())) return OutputExists(path);
  absl::Status written = file.ok() ? file->Write(content) : file.status();
  if (written.ok()) return written;
  return FieldError("--out",
                    absl::StrCat(written.message(), "; name another file"),
                    "INVALID_OUTPUT");
}

}  // namespace rankfold
