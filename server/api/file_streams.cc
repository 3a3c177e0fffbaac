#include "server/api/file_streams.h"

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"
#include "grpcpp/impl/proto_utils.h"

namespace rankfold {

absl::StatusOr<v1::File> ReceiveFile(const grpc::ServerContext& context,
                                     UploadStream& stream, int64_t limit,
                                     const FileStore& files) {
  return files.Add(
      [&](FileStore::Append append) -> absl::StatusOr<std::string> {
        std::string sha256;
        int64_t size = 0;
        for (v1::UploadFileRequest chunk; stream.Read(&chunk);) {
          if (!chunk.sha256().empty()) sha256 = chunk.sha256();
          size += std::ssize(chunk.data());
          if (size > limit) {
            return Error(absl::StatusCode::kInvalidArgument, "FILE_TOO_LARGE",
                         absl::StrCat("a file may have ", FormatBytes(limit),
                                      "; gzip it, or use fewer rows"));
          }
          RETURN_IF_ERROR(append(chunk.data()));
        }
        if (context.IsCancelled()) {
          return absl::CancelledError("upload abandoned");
        }
        return sha256;
      });
}

absl::Status SendFile(const FileStore& files, const std::string& sha256,
                      int64_t offset, DownloadStream& stream) {
  ASSIGN_OR_RETURN(const v1::File file, files.Find(sha256));
  if (offset < 0 || offset > file.size_bytes()) {
    return Error(absl::StatusCode::kOutOfRange, "INVALID_OFFSET",
                 absl::StrCat("offset: choose from 0 to ", file.size_bytes()));
  }
  v1::DownloadArtifactResponse chunk;
  *chunk.mutable_file() = file;
  const auto send = [&](std::string_view bytes) {
    chunk.set_data(bytes);
    const bool sent = stream.Write(chunk);
    chunk.Clear();
    return sent ? absl::OkStatus() : absl::CancelledError("download abandoned");
  };
  if (offset == file.size_bytes()) return send("");
  return ReadChunks(files.PathOf(file), offset, send);
}

}  // namespace rankfold
