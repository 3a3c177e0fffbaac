#include "server/worker/attempt.h"

#include <malloc.h>

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/log.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "kernels/graph/accelerator.h"
#include "server/worker/mpi_replicas.h"
#include "server/worker/workplace.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

// Fetches the newest checkpoint that is whole, and returns its step.
absl::StatusOr<int64_t> FetchCheckpoint(const internal::Assignment& assignment,
                                        const fs::path& path, ServerLink& link,
                                        Host& host) {
  for (const v1::Checkpoint& saved : assignment.checkpoints()) {
    absl::Status read = link.ReadInput(saved.file().sha256(), path);
    if (read.ok()) return saved.step();
    if (!absl::IsDataLoss(read) && !absl::IsNotFound(read)) return read;
    v1::Event event;
    event.mutable_notice()->set_message(absl::StrCat(
        "The checkpoint of step ", saved.step(), " is damaged or missing."));
    Log(Level::kWarning, event.notice().message(),
        {{"job_id", assignment.job_id()}});
    host.Emit(std::move(event));
  }
  return Error(
      absl::StatusCode::kDataLoss, "CHECKPOINT_DAMAGED",
      absl::StrCat(
          "every checkpoint is damaged or missing, so the work up to step ",
          assignment.checkpoints(0).step(),
          " is lost; check the server's disk, and submit the job under a new "
          "id"));
}

absl::StatusOr<TrainingJob> Fetch(const internal::Assignment& assignment,
                                  const fs::path& scratch, ServerLink& link,
                                  Host& host) {
  TrainingJob job{.plan = assignment.plan(),
                  .corpus = scratch / "corpus",
                  .output = scratch / "model"};
  RETURN_IF_ERROR(CreateDirectories(job.output));
  RETURN_IF_ERROR(link.ReadInput(assignment.corpus_sha256(), job.corpus));
  // A resumed attempt may need it too, for a frozen model or a later phase.
  for (const auto& [name, sha256] : assignment.pretrained()) {
    const fs::path path = scratch / sha256;
    RETURN_IF_ERROR(link.ReadInput(sha256, path));
    std::string_view own = name;
    if (!absl::ConsumePrefix(&own, kTeacherPrefix)) {
      job.pretrained[name] = path;
    } else if (own == kTeacherCorpus) {
      job.teacher_corpus = path;
    } else {
      job.teacher[std::string(own)] = path;
    }
  }
  v1::Event event;
  event.mutable_resume();
  if (!assignment.checkpoints().empty()) {
    job.checkpoint = scratch / "checkpoint";
    ASSIGN_OR_RETURN(const int64_t step,
                     FetchCheckpoint(assignment, job.checkpoint, link, host));
    event.mutable_resume()->set_step(step);
  }
  if (assignment.attempt() > 1 || !job.checkpoint.empty()) {
    host.Emit(std::move(event));
  }
  // The transfers' buffers are no part of the job's memory.
  malloc_trim(0);
  return job;
}

// Null if there is only one.
absl::StatusOr<std::unique_ptr<Replicas>> JoinReplicas(
    const internal::Assignment& assignment, ServerLink& link, ServerHost& host,
    Accelerator* gpu) {
  const int index = assignment.replica();
  const int count = ReplicasOf(assignment.plan().spec());
  if (count == 1) return nullptr;
  if (gpu == nullptr) return JoinMpi(index, count, host);
  try {
    ASSIGN_OR_RETURN(const std::string id,
                     link.ExchangeGroupId(index == 0 ? gpu->NewGroupId() : ""));
    return host.AwaitReplicas([&] { return gpu->JoinGroup(id, index, count); });
  } catch (const ReplicasFailed& error) {
    return Error(absl::StatusCode::kAborted, kReplicaLost, error.what());
  }
}

}  // namespace

absl::StatusOr<v1::Result> RunAttempt(const internal::Assignment& assignment,
                                      const fs::path& parent, ServerLink& link,
                                      ServerHost& host, Trainer& trainer) {
  // Never freed, or the others would fail before this one has said why it
  // stops.
  ASSIGN_OR_RETURN(static const std::unique_ptr<Replicas> replicas,
                   JoinReplicas(assignment, link, host, trainer.accelerator()));
  ASSIGN_OR_RETURN(const fs::path scratch, MakeWorkplace(parent));
  ASSIGN_OR_RETURN(TrainingJob job, host.AwaitServer([&] {
    return Fetch(assignment, scratch, link, host);
  }));
  job.replicas = replicas.get();
  if (assignment.has_memory_bytes()) {
    job.memory_bytes = assignment.memory_bytes();
  }
  ASSIGN_OR_RETURN(v1::Result result, trainer.Run(job, host));
  if (replicas != nullptr) replicas->Leave();
  for (const auto& entry : fs::directory_iterator(job.output)) {
    const auto send = [&] {
      return link.WriteOutput([&](Host::Append append) {
        return ReadChunks(entry.path(), 0, append);
      });
    };
    ASSIGN_OR_RETURN(
        (*result.mutable_files())[entry.path().filename().native()],
        host.AwaitServer(send));
  }
  for (const auto& [name, file] : result.files()) {
    result.set_folder_bytes(result.folder_bytes() + file.size_bytes());
  }
  return result;
}

}  // namespace rankfold
