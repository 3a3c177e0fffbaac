#ifndef RANKFOLD_SERVER_API_FILE_STREAMS_H_
#define RANKFOLD_SERVER_API_FILE_STREAMS_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/sync_stream.h"
#include "rankfold/v1/training_service.pb.h"
#include "server/store/file_store.h"

namespace rankfold {

// The server's side of moving a file in chunks.

using UploadStream = grpc::ServerReader<v1::UploadFileRequest>;
using DownloadStream = grpc::ServerWriter<v1::DownloadArtifactResponse>;

// Asked before bytes are stored, with the file's length once they are,
// and the hash that it was announced with, if any.
using RoomCheck = absl::FunctionRef<absl::Status(int64_t length, int64_t added,
                                                 const std::string& sha256)>;

absl::StatusOr<HeldFile> ReceiveFile(const grpc::ServerContext& context,
                                     UploadStream& stream,
                                     const std::string& owner, RoomCheck check,
                                     FileStore& files);

absl::Status SendFile(
    const HeldFile& held, int64_t offset, DownloadStream& stream,
    absl::FunctionRef<void()> after_chunk = [] {});

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_FILE_STREAMS_H_
