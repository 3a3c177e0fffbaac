#ifndef RANKFOLD_SERVER_API_CHECKPOINT_MODELS_H_
#define RANKFOLD_SERVER_API_CHECKPOINT_MODELS_H_

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/job_model.h"
#include "server/api/reader_queue.h"
#include "server/scoring/scoring_pool.h"
#include "server/store/state_directory.h"

namespace rankfold {

// All that the record names, oldest first. Some may have expired.
std::vector<v1::Checkpoint> CheckpointsOf(const JobRecord& record);

// Turns jobs' checkpoints into models' folders. Thread-safe.
class CheckpointModels {
 public:
  using FindCorpus = std::function<absl::StatusOr<HeldFile>(const JobRecord&)>;

  // The references must outlive this.
  CheckpointModels(const StateDirectory& state, ScoringPool& pool,
                   FindCorpus find_corpus)
      : state_(state), pool_(pool), find_corpus_(std::move(find_corpus)) {}

  struct Written {
    // It lacks its files.
    v1::Result result;
    JobRecord record;
  };
  // With no step, it takes the latest. `directory` exists.
  absl::StatusOr<Written> Write(const PlanCall& call, const JobModel& name,
                                const std::filesystem::path& directory) const;

 private:
  struct Held {
    JobRecord record;
    int64_t step;
    HeldFile file;
  };
  absl::StatusOr<Held> Hold(const Caller& caller, const JobModel& name) const;

  const StateDirectory& state_;
  ScoringPool& pool_;
  FindCorpus find_corpus_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_CHECKPOINT_MODELS_H_
