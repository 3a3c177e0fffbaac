// The client's side of ApplyModel.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/client.h"
#include "common/errors.h"
#include "common/grpc_status.h"
#include "common/hashed_file.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

using ApplyStream =
    grpc::ClientReaderWriter<v1::ApplyModelRequest, v1::ApplyModelResponse>;

// Only Finish can say why.
absl::Status StreamEnded() {
  return absl::UnavailableError("the stream ended early");
}

absl::Status SendRequest(ApplyStream& stream,
                         const v1::ApplyModelRequest& request) {
  return stream.Write(request) ? absl::OkStatus() : StreamEnded();
}

absl::Status SendInput(ApplyStream& stream, const std::string& key,
                       const std::filesystem::path& path) {
  v1::ApplyModelRequest request;
  request.set_file(key);
  request.set_size_bytes(SizeOrZero(path));
  RETURN_IF_ERROR(SendRequest(stream, request));
  request.Clear();
  return ReadChunks(path, 0, [&](std::string_view bytes) {
    request.set_data(bytes);
    return SendRequest(stream, request);
  });
}

absl::Status ReceiveExported(ApplyStream& stream, const std::string& name,
                             const std::filesystem::path& path) {
  v1::ApplyModelResponse start;
  if (!stream.Read(&start)) return StreamEnded();
  ASSIGN_OR_RETURN(HashedFile file, HashedFile::Open(path, 0));
  v1::ApplyModelResponse chunk;
  for (int64_t missing = start.content().size_bytes(); missing > 0;
       missing -= std::ssize(chunk.data())) {
    if (!stream.Read(&chunk)) return StreamEnded();
    RETURN_IF_ERROR(file.Append(chunk.data()));
  }
  ASSIGN_OR_RETURN(const v1::File written, file.Finish());
  if (start.file() == name && written.sha256() == start.content().sha256()) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kDataLoss, "CHECKSUM_MISMATCH",
               absl::StrCat(name, " does not have its SHA-256; export again"));
}

}  // namespace

absl::StatusOr<v1::Job> Client::CallApply(v1::ApplyModelRequest first,
                                          const Inputs& inputs,
                                          const Outputs& outputs) {
  std::map<std::string, std::filesystem::path> files;
  for (const auto& [key, value] : inputs) {
    if (input_paths_.contains(value)) {
      files[key] = input_paths_[value];
    } else {
      (*first.mutable_inputs())[key] = value;
    }
  }
  v1::Job job;
  const auto exchange = [&](ApplyStream& stream) -> absl::Status {
    for (const auto& [key, path] : files) {
      // The rest of the lines must belong with the earlier ones.
      if (first.skip_lines() > 0 &&
          Sha256OfFile(path).value_or("") != inputs.at(key)) {
        return Error(absl::StatusCode::kFailedPrecondition, "FILE_CHANGED",
                     absl::StrCat(Quote(key),
                                  " has changed during an outage of the "
                                  "server; predict again"));
      }
    }
    RETURN_IF_ERROR(SendRequest(stream, first));
    for (const auto& [key, path] : files) {
      RETURN_IF_ERROR(SendInput(stream, key, path));
    }
    stream.WritesDone();
    if (first.models_only()) return absl::OkStatus();
    std::string text;
    v1::ApplyModelResponse response;
    while (!response.has_job()) {
      if (!stream.Read(&response)) return StreamEnded();
      outage_ = absl::InfiniteFuture();
      // The rest of the lines must not come from a later one.
      if (!response.checkpoint().empty()) {
        first.mutable_spec()->mutable_model()->set_pretrained(
            response.checkpoint());
      }
      text += response.predictions();
      const std::string_view lines(text.data(), text.rfind('\n') + 1);
      if (lines.empty()) continue;
      RETURN_IF_ERROR(outputs.predictions(lines));
      first.set_skip_lines(first.skip_lines() +
                           std::ranges::count(lines, '\n'));
      text.erase(0, lines.size());
    }
    job = response.job();
    if (job.result().files().empty()) return absl::OkStatus();
    return outputs.save(job.result(), [&](const std::string& name,
                                          const std::filesystem::path& path) {
      return ReceiveExported(stream, name, path);
    });
  };
  RETURN_IF_ERROR(Retry([&](grpc::ClientContext& context) {
    const auto stream = stub_->ApplyModel(&context);
    const absl::Status own = exchange(*stream);
    const bool gave_up = !own.ok() && !absl::IsUnavailable(own);
    if (gave_up) context.TryCancel();
    const absl::Status theirs = FromGrpc(stream->Finish());
    return gave_up || theirs.ok() ? own : theirs;
  }));
  return job;
}

absl::StatusOr<v1::Job> Client::DownloadCheckpoint(const std::string& name,
                                                   const Outputs& outputs) {
  v1::ApplyModelRequest request;
  request.set_checkpoint(name);
  return CallApply(request, {}, outputs);
}

absl::StatusOr<v1::Job> Client::Apply(const v1::JobSpec& spec,
                                      const std::filesystem::path& directory,
                                      const Outputs& outputs) {
  v1::ApplyModelRequest request;
  *request.mutable_spec() = spec;
  const auto check = [&](const std::string& model, const Inputs& files) {
    // Sending so little takes no longer than asking.
    constexpr int64_t kSmallBytes = 16 << 20;
    const int64_t bytes = SizeOrZero(directory / model / "model.safetensors");
    if (bytes > 0 && bytes < kSmallBytes) return absl::OkStatus();
    v1::ApplyModelRequest question = request;
    question.set_models_only(true);
    return CallApply(std::move(question), files, outputs).status();
  };
  ASSIGN_OR_RETURN(const Inputs inputs, FindInputs(spec, directory, check));
  return CallApply(request, inputs, outputs);
}

}  // namespace rankfold
