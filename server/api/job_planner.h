#ifndef RANKFOLD_SERVER_API_JOB_PLANNER_H_
#define RANKFOLD_SERVER_API_JOB_PLANNER_H_

#include <map>
#include <semaphore>
#include <string>

#include "absl/status/statusor.h"
#include "rankfold/v1/plan.pb.h"
#include "server/store/file_store.h"

namespace rankfold {

using InputHashes = google::protobuf::Map<std::string, std::string>;

// Identifies a spec as written, with the content of its files.
std::string Fingerprint(const v1::JobSpec& spec, const InputHashes& inputs);

struct PlannedJob {
  v1::Plan plan;
  // Only the files that the spec names.
  InputHashes inputs;
  // The content of `vocab.txt`.
  std::string vocabulary;
};

// The checks that ValidateJob and CreateJob share. Thread-safe.
class JobPlanner {
 public:
  struct Machine {
    int cores;
    int default_threads;
    int64_t memory_bytes;
    // Of the largest GPU, or 0 if there is none.
    int64_t gpu_bytes = 0;
    std::string why_no_gpu;
  };

  JobPlanner(const FileStore& files, Machine machine)
      : files_(files), machine_(std::move(machine)) {}

  // Reads and tokenises every row, so that a job cannot fail on its data later.
  absl::StatusOr<PlannedJob> Plan(const v1::JobSpec& spec,
                                  const InputHashes& inputs);

 private:
  absl::Status FitToMachine(v1::Plan& plan) const;

  const FileStore& files_;
  Machine machine_;
  // Each call holds a whole data set in memory.
  std::counting_semaphore<> readers_{2};
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_JOB_PLANNER_H_
