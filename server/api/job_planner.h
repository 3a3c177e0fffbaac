#ifndef RANKFOLD_SERVER_API_JOB_PLANNER_H_
#define RANKFOLD_SERVER_API_JOB_PLANNER_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/v1/plan.pb.h"
#include "server/api/corpus_cache.h"
#include "server/api/data_roots.h"
#include "server/api/model_finder.h"
#include "server/security/caller.h"

namespace rankfold {

// Identifies a spec as written, with the content of its files.
std::string Fingerprint(const v1::JobSpec& spec, const InputHashes& inputs);

struct PlannedJob {
  v1::Plan plan;
  // Only the files that the spec names.
  InputHashes inputs;
  // As in Assignment.
  InputHashes pretrained;
  std::string corpus_sha256;
  // Where the student's files are.
  Pretrained::Files model_paths;
  std::filesystem::path corpus_path;
  // Keep all those files until the job is stored.
  std::vector<Lease> leases;
};

// The checks that ValidateJob and CreateJob share. Thread-safe.
class JobPlanner {
 public:
  struct Machine {
    int cores;
    int default_threads;
    // What jobs may take of it.
    int64_t memory_bytes;
    // Of the largest GPU, or 0 if there is none.
    int64_t gpu_bytes = 0;
    std::string why_no_gpu;
    int gpus = 0;
    // Whether replicas may be on any number of other machines.
    bool cluster = false;
  };

  // The references must outlive this.
  JobPlanner(const StateDirectory& state, DiskQuotas& quotas,
             const DataRoots& roots, ScoringPool& scoring, Machine machine)
      : state_(state),
        roots_(roots),
        readers_(machine.cores),
        corpora_(state, quotas, roots, readers_),
        checkpoints_(
            state, scoring,
            [this](const JobRecord& record) { return FindCorpus(record); }),
        models_(state, quotas, checkpoints_),
        machine_(std::move(machine)) {}

  const CheckpointModels& checkpoints() const { return checkpoints_; }

  // Reads and tokenises every row, unless that was done before, so that a job
  // cannot fail on its data later.
  absl::StatusOr<PlannedJob> Plan(const PlanCall& call, const v1::JobSpec& spec,
                                  const InputHashes& inputs);

  // See the call of that name.
  absl::StatusOr<v1::FindFilesResponse> FindFiles(const PlanCall& call,
                                                  const std::string& path);

  // See `ValidateJobRequest.models_only`.
  absl::Status CheckModels(const PlanCall& call, const v1::JobSpec& spec,
                           const InputHashes& inputs);

  // For one of a stored job's inputs. Tokenised data that is lost or damaged is
  // made again.
  absl::StatusOr<HeldFile> FindInput(const JobRecord& record,
                                     const std::string& sha256);

  // The same for its tokenised data, which may have expired since it ended.
  absl::StatusOr<HeldFile> FindCorpus(const JobRecord& record);

  // Checks and completes a stored job's plan, whose steps, replicas or limits
  // have been changed.
  absl::StatusOr<v1::Plan> Revise(const JobRecord& record, v1::Plan plan);

  // The files of the spec's models that are earlier jobs', as far as those
  // exist, under the names that `PlannedJob::pretrained` has.
  InputHashes ModelsOfJobs(const Caller& caller, const v1::JobSpec& spec) const;

 private:
  struct Prepared;

  // Both record the files that they use in `job`.
  absl::StatusOr<Prepared> Prepare(const PlanCall& call,
                                   const v1::JobSpec& spec,
                                   const InputHashes& inputs, PlannedJob& job,
                                   const Prepared* student = nullptr);
  absl::StatusOr<v1::Plan> PlanTeacher(const PlanCall& call,
                                       const v1::JobSpec& written,
                                       const Prepared& student,
                                       const InputHashes& inputs,
                                       PlannedJob& job);

  absl::StatusOr<InputPaths> FindData(const PlanCall& call,
                                      const v1::JobSpec& spec,
                                      const InputHashes& inputs,
                                      PlannedJob& job) const;

  absl::Status PlanBatchesAgain(const JobRecord& record, v1::Plan& plan);
  absl::Status FitToMachine(v1::Plan& plan) const;
  // The most that each of the job's replicas could have.
  int64_t BytesFor(const v1::JobSpec& spec) const;

  const StateDirectory& state_;
  const DataRoots& roots_;
  ReaderQueue readers_;
  CorpusCache corpora_;
  CheckpointModels checkpoints_;
  ModelFinder models_;
  Machine machine_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_JOB_PLANNER_H_
