#include "server/api/file_streams.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/status.h"

namespace rankfold {

absl::StatusOr<HeldFile> ReceiveFile(const grpc::ServerContext& context,
                                     UploadStream& stream,
                                     const std::string& owner, RoomCheck check,
                                     FileStore& files) {
  v1::UploadFileRequest chunk;
  bool open = stream.Read(&chunk);
  const std::string announced = chunk.sha256();
  if (!announced.empty()) RETURN_IF_ERROR(CheckSha256(announced));
  const int64_t size = chunk.size_bytes();
  int64_t length = chunk.offset();
  if (length >= 0 && size > length) {
    RETURN_IF_ERROR(check(size, size - length, announced));
  }
  return files.Upload(
      owner, announced, length,
      [&](FileStore::Append append) -> absl::StatusOr<std::string> {
        std::string sha256;
        for (; open; open = stream.Read(&chunk)) {
          if (!chunk.sha256().empty()) sha256 = chunk.sha256();
          length += std::ssize(chunk.data());
          RETURN_IF_ERROR(check(length, std::ssize(chunk.data()), announced));
          RETURN_IF_ERROR(append(chunk.data()));
        }
        // A broken stream may end before the context says that it broke.
        if (context.IsCancelled() || length < size) {
          return absl::CancelledError("the upload broke off; send the rest");
        }
        return sha256;
      });
}

absl::Status SendFile(const HeldFile& held, int64_t offset,
                      DownloadStream& stream,
                      absl::FunctionRef<void()> after_chunk) {
  const int64_t size = held.file.size_bytes();
  if (offset < 0 || offset > size) {
    return Error(absl::StatusCode::kOutOfRange, "INVALID_OFFSET",
                 absl::StrCat("offset: choose from 0 to ", size));
  }
  v1::DownloadArtifactResponse chunk;
  *chunk.mutable_file() = held.file;
  const auto send = [&](std::string_view bytes) {
    chunk.set_data(bytes);
    const bool sent = stream.Write(chunk);
    chunk.Clear();
    after_chunk();
    return sent ? absl::OkStatus() : absl::CancelledError("download abandoned");
  };
  if (offset == size) return send("");
  return ReadChunks(held.path, offset, send);
}

}  // namespace rankfold
