#include "server/store/file_store.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {

absl::StatusOr<v1::File> FileStore::Add(Producer produce) const {
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(scratch_, "upload-"));
  const std::filesystem::path partial = scratch.path() / "file";
  ASSIGN_OR_RETURN(const Descriptor output, Descriptor::Create(partial));
  v1::File file;
  Sha256 hash;
  const auto append = [&](std::string_view bytes) {
    hash.Update(bytes);
    file.set_size_bytes(file.size_bytes() + std::ssize(bytes));
    return output.Write(bytes);
  };
  ASSIGN_OR_RETURN(const std::string expected, produce(append));
  file.set_sha256(hash.Finish());
  if (!expected.empty() && expected != file.sha256()) {
    return Error(absl::StatusCode::kInvalidArgument, "CHECKSUM_MISMATCH",
                 "the upload does not have the announced SHA-256; if the file "
                 "was changing, wait and send it again");
  }
  RETURN_IF_ERROR(output.Sync());
  RETURN_IF_ERROR(Rename(partial, PathOf(file)));
  return file;
}

absl::StatusOr<v1::File> FileStore::AddBytes(std::string_view content) const {
  return Add([&](Append append) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(append(content));
    return "";
  });
}

absl::StatusOr<v1::File> FileStore::Find(const std::string& sha256) const {
  if (!IsSha256(sha256)) {
    return Error(absl::StatusCode::kInvalidArgument, "INVALID_SHA256",
                 absl::StrCat(Quote(sha256), " is not a SHA-256; give 64 ",
                              "lower-case hexadecimal digits"));
  }
  v1::File file;
  file.set_sha256(sha256);
  std::error_code error;
  file.set_size_bytes(
      static_cast<int64_t>(std::filesystem::file_size(PathOf(file), error)));
  if (!error) return file;
  return Error(absl::StatusCode::kNotFound, "FILE_NOT_FOUND",
               absl::StrCat("this server has no file ", sha256, "; upload it"));
}

}  // namespace rankfold
