#ifndef RANKFOLD_SERVER_API_FILE_STREAMS_H_
#define RANKFOLD_SERVER_API_FILE_STREAMS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/sync_stream.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/store/file_store.h"

// The server's side of moving a file in chunks.

namespace rankfold {

using UploadStream = grpc::ServerReader<v1::UploadFileRequest>;
using DownloadStream = grpc::ServerWriter<v1::DownloadArtifactResponse>;

absl::StatusOr<v1::File> ReceiveFile(const grpc::ServerContext& context,
                                     UploadStream& stream, int64_t limit,
                                     const FileStore& files);

absl::Status SendFile(const FileStore& files, const std::string& sha256,
                      int64_t offset, DownloadStream& stream);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_FILE_STREAMS_H_
