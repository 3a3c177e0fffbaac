#ifndef RANKFOLD_COMMON_TRANSFER_H_
#define RANKFOLD_COMMON_TRANSFER_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/support/sync_stream.h"
#include "rankfold/v1/training_service.pb.h"

// The client's side of moving a file in chunks. Both finish the call.

namespace rankfold {

// The server refuses the file unless it has the hash `sha256`.
absl::Status SendChunks(const std::filesystem::path& path,
                        const std::string& sha256,
                        grpc::ClientWriter<v1::UploadFileRequest>& stream);

// Writes and syncs `path`. Returns DataLoss if the hash is not the announced
// one.
absl::StatusOr<v1::File> ReceiveChunks(
    grpc::ClientReader<v1::DownloadArtifactResponse>& stream,
    const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_TRANSFER_H_
