#include "common/transfer.h"

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/grpc_status.h"
#include "common/sha256.h"
#include "common/status.h"
#include "grpcpp/impl/proto_utils.h"

namespace rankfold {

absl::Status SendChunks(const std::filesystem::path& path,
                        const std::string& sha256,
                        grpc::ClientWriter<v1::UploadFileRequest>& stream) {
  v1::UploadFileRequest request;
  request.set_sha256(sha256);
  bool open = stream.Write(request);
  request.Clear();
  const absl::Status read = ReadChunks(path, 0, [&](std::string_view chunk) {
    request.set_data(chunk);
    open = open && stream.Write(request);
    return open ? absl::OkStatus() : absl::CancelledError();
  });
  stream.WritesDone();
  const absl::Status sent = FromGrpc(stream.Finish());
  // If the server closed the stream, only Finish knows why.
  return open && !read.ok() ? read : sent;
}

absl::StatusOr<v1::File> ReceiveChunks(
    grpc::ClientReader<v1::DownloadArtifactResponse>& stream,
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const Descriptor output, Descriptor::Create(path));
  v1::File file;
  Sha256 hash;
  for (v1::DownloadArtifactResponse chunk; stream.Read(&chunk);) {
    if (chunk.has_file()) file = chunk.file();
    hash.Update(chunk.data());
    RETURN_IF_ERROR(output.Write(chunk.data()));
  }
  RETURN_IF_ERROR(FromGrpc(stream.Finish()));
  if (hash.Finish() != file.sha256()) {
    return absl::DataLossError(
        absl::StrCat(path.filename().native(),
                     " does not have its recorded SHA-256; the server's copy "
                     "may be damaged"));
  }
  RETURN_IF_ERROR(output.Sync());
  return file;
}

}  // namespace rankfold
