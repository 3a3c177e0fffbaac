#ifndef RANKFOLD_CORE_PHASES_TRAINER_H_
#define RANKFOLD_CORE_PHASES_TRAINER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/pretrained/pretrained.h"
#include "core/train/host.h"
#include "rankfold/v1/job.pb.h"

namespace rankfold {

class Accelerator;
class Replicas;

struct TrainingJob {
  v1::Plan plan;
  std::filesystem::path corpus;
  // Empty unless the spec has `model.pretrained`.
  Pretrained::Files pretrained;
  // Empty unless the teacher is another model than that.
  Pretrained::Files teacher;
  // With a teacher: the same rows as its own tokenizer reads them.
  std::filesystem::path teacher_corpus;
  // Empty unless the job goes on from there.
  std::filesystem::path checkpoint;
  // Whether it only writes the model of that checkpoint.
  bool exports_checkpoint = false;
  // An existing directory, which gets the model's files.
  std::filesystem::path output;
  // Null if there is only one. Only the first writes files, and has a result.
  Replicas* replicas = nullptr;
  // On a GPU, a faster path is taken only if it needs no more than this.
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  // If set, it takes the predictions as they come, in whole lines.
  std::function<absl::Status(std::string_view)> write_predictions;
};

// Runs jobs, one at a time, in a process that does nothing else. LibTorch's
// exceptions end here.
class Trainer {
 public:
  // Call once, before any tensor exists. With `gpu`, this opens the device.
  static absl::StatusOr<Trainer> Start(bool gpu);

  // Null on a CPU.
  Accelerator* accelerator() const { return accelerator_; }

  // Runs a job from its start or checkpoint to its files. The result lacks its
  // id, state and files. An Aborted error is the process's fault, so that
  // another might succeed. Cancelled means that `host` stopped the job.
  absl::StatusOr<v1::Result> Run(const TrainingJob& job, Host& host);

 private:
  // Never freed, because a failed device aborts in its destructors.
  Accelerator* accelerator_ = nullptr;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PHASES_TRAINER_H_
