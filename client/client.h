#ifndef RANKFOLD_CLIENT_CLIENT_H_
#define RANKFOLD_CLIENT_CLIENT_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/channel.h"
#include "client/hub.h"
#include "rankfold/v1/training_service.grpc.pb.h"

namespace rankfold {

// Calls a TrainingService, and retries while it is unreachable. Every call is
// safe to repeat. Not thread-safe.
class Client {
 public:
  struct Options {
    std::string address;
    // How long one outage may last before a call returns Unavailable.
    absl::Duration retry_timeout = absl::Seconds(20);
    // Gets a sentence about each upload and outage.
    Notify notify = [](const std::string&) {};
    // Gets one about each download from Hugging Face, and each wait for a
    // reader.
    Notify notify_download = notify;
  };

  using Inputs = google::protobuf::Map<std::string, std::string>;

  Client(Options options, Channel channel);

  // Uploads what the server lacks of a spec's files, its pretrained model's
  // too. Relative names start at `directory`.
  absl::StatusOr<Inputs> UploadInputs(const v1::JobSpec& spec,
                                      const std::filesystem::path& directory);

  // Makes a spec's data file `name` stand for `path`.
  void Alias(const std::string& name, const std::filesystem::path& path) {
    aliases_[name] = path;
  }

  // Writes one of a result's files, which are asked for in the order of their
  // names, with result.json last.
  using Fetch = absl::FunctionRef<absl::Status(const std::string& name,
                                               const std::filesystem::path&)>;
  struct Outputs {
    // Gets whole lines, each once.
    absl::FunctionRef<absl::Status(std::string_view)> predictions;
    // For an export. An outage makes it start again.
    absl::FunctionRef<absl::Status(const v1::Result&, Fetch)> save;
  };

  // Predicts, evaluates or exports without a job, and returns the outcome as
  // one that has no id.
  absl::StatusOr<v1::Job> Apply(const v1::JobSpec& spec,
                                const std::filesystem::path& directory,
                                const Outputs& outputs);

  // Passes the model of `job:ID` or `job:ID@STEP` to `outputs`, as an export's.
  absl::StatusOr<v1::Job> DownloadCheckpoint(const std::string& name,
                                             const Outputs& outputs);

  absl::StatusOr<v1::Plan> Validate(const v1::JobSpec& spec,
                                    const Inputs& inputs);
  // An empty `job_id` gets a random one.
  absl::StatusOr<v1::Job> Create(const v1::JobSpec& spec, const Inputs& inputs,
                                 const std::string& job_id);
  absl::StatusOr<v1::Job> Get(const std::string& job_id);
  absl::StatusOr<v1::Job> Cancel(const std::string& job_id);
  absl::StatusOr<v1::Job> Pause(const std::string& job_id);
  absl::StatusOr<v1::Job> Resume(const std::string& job_id);
  absl::StatusOr<v1::Job> Resume(const v1::ResumeJobRequest& request);
  // An empty `new_job_id` gets a random one.
  absl::StatusOr<v1::Job> Extend(v1::ExtendJobRequest request);
  absl::StatusOr<v1::Job> Share(const v1::ShareJobRequest& request);
  absl::StatusOr<v1::Job> Delete(const std::string& job_id);

  // The newest `count` jobs that pass the request's filters, from as many pages
  // as that takes.
  absl::StatusOr<v1::ListJobsResponse> List(v1::ListJobsRequest request,
                                            int count);

  // Passes on each later event once, across reconnections, and returns the job
  // in its final state.
  absl::StatusOr<v1::Job> Watch(
      const std::string& job_id, int64_t after,
      absl::FunctionRef<void(const v1::Event&)> visit,
      absl::FunctionRef<void(const v1::Waiting&)> visit_wait =
          [](const v1::Waiting&) {});

  // Passes on the later events that the job has so far.
  absl::Status ReadLog(const std::string& job_id, int64_t after,
                       absl::FunctionRef<void(const v1::Event&)> visit);

  // Goes on from whatever `path` holds, and checks the hash of the whole.
  absl::Status Download(const std::string& job_id, const std::string& name,
                        const std::filesystem::path& path);

 private:
  absl::Status Upload(const std::string& name,
                      const std::filesystem::path& path,
                      const std::string& sha256);
  // Plans or creates. It says why it waits, and sends again what the server has
  // dropped since its upload.
  template <typename Request, typename Response>
  absl::StatusOr<Response> CallWithInputs(
      grpc::Status (v1::TrainingService::Stub::*rpc)(grpc::ClientContext*,
                                                     const Request&, Response*),
      Request request);
  // Hashes a file, and notes it in `inputs` and for UploadAll.
  absl::Status AddInput(const std::string& key,
                        const std::filesystem::path& path, Inputs& inputs);
  // Gets a model's name and its files but the weights.
  using CheckModel =
      absl::FunctionRef<absl::Status(const std::string&, const Inputs&)>;
  absl::Status AddModel(const std::string& model,
                        const std::filesystem::path& directory,
                        CheckModel check_model, Inputs& inputs);
  absl::StatusOr<Inputs> FindInputs(const v1::JobSpec& spec,
                                    const std::filesystem::path& directory,
                                    CheckModel check_model);
  absl::StatusOr<v1::Job> CallApply(v1::ApplyModelRequest first,
                                    const Inputs& inputs,
                                    const Outputs& outputs);
  absl::Status UploadAll(const Inputs& inputs);
  absl::Status Stream(v1::WatchJobRequest request,
                      absl::FunctionRef<void(const v1::Event&)> visit,
                      absl::FunctionRef<void(const v1::Waiting&)> visit_wait);
  // Does not retry.
  absl::StatusOr<int64_t> UploadedBytes(const std::string& sha256);
  // Returns whether the channel has changed.
  bool RefreshChannel();
  void Authorize(grpc::ClientContext& context) const;
  absl::Status Retry(
      absl::FunctionRef<absl::Status(grpc::ClientContext&)> call);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (v1::TrainingService::Stub::*rpc)(grpc::ClientContext*,
                                                     const Request&, Response*),
      const Request& request);

  template <typename Request>
  absl::StatusOr<v1::Job> CallWithId(
      grpc::Status (v1::TrainingService::Stub::*rpc)(grpc::ClientContext*,
                                                     const Request&, v1::Job*),
      const std::string& job_id);

  Options options_;
  Channel channel_;
  std::unique_ptr<v1::TrainingService::Stub> stub_;
  // By hash.
  std::map<std::string, std::filesystem::path> input_paths_;
  std::map<std::string, std::filesystem::path> aliases_;
  // When the current outage began.
  absl::Time outage_ = absl::InfiniteFuture();
};

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLIENT_H_
