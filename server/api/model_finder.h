#ifndef RANKFOLD_SERVER_API_MODEL_FINDER_H_
#define RANKFOLD_SERVER_API_MODEL_FINDER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/pretrained/pretrained.h"
#include "server/api/checkpoint_models.h"
#include "server/api/corpus_cache.h"

namespace rankfold {

// The files of the model `name` among `inputs`, by their own names.
std::map<std::string, std::string> ModelInputs(const std::string& name,
                                               const InputHashes& inputs);

// What a name that `model.pretrained` takes stands for.
struct FoundModel {
  // Both by the files' own names. One that lasts only for a call has no hash.
  InputHashes hashes;
  Pretrained::Files paths;
  // Those that the caller has sent, by their keys.
  InputHashes inputs;
  std::vector<Lease> leases;
  v1::ModelSource source;
  // By which an adapter can find it again. Nothing for a checkpoint.
  std::optional<v1::ModelSource> as_base;
  std::vector<std::string> warnings;
};

// Finds models' files among uploads and earlier jobs. Errors blame
// `model.pretrained`. Thread-safe.
class ModelFinder {
 public:
  // The references must outlive this.
  ModelFinder(const StateDirectory& state, DiskQuotas& quotas,
              const CheckpointModels& checkpoints)
      : state_(state), quotas_(quotas), checkpoints_(checkpoints) {}

  absl::StatusOr<FoundModel> Find(const PlanCall& call, const std::string& name,
                                  const InputHashes& inputs) const;

  // Empty unless it names the result of a job that the caller may read.
  InputHashes FilesOfResult(const Caller& caller,
                            const std::string& name) const;

 private:
  absl::StatusOr<JobRecord> FindJob(const Caller& caller,
                                    const JobModel& name) const;
  absl::Status AddStored(const std::string& file,
                         const absl::StatusOr<HeldFile>& held,
                         FoundModel& model) const;
  absl::Status AddSent(const PlanCall& call, const std::string& name,
                       const InputHashes& inputs, FoundModel& model) const;
  absl::Status AddResult(const JobRecord& record, FoundModel& model) const;
  absl::Status AddCheckpoint(const PlanCall& call, const JobModel& name,
                             FoundModel& model) const;
  // For an adapter's job.
  absl::Status AddBaseOf(const JobRecord& record, FoundModel& model) const;
  // For an adapter's folder.
  absl::Status CompleteBase(const Caller& caller, FoundModel& model) const;

  const StateDirectory& state_;
  DiskQuotas& quotas_;
  const CheckpointModels& checkpoints_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_MODEL_FINDER_H_
