// The parts of a checkpoint's file. It needs no LibTorch, and so is fuzzed
// under the sanitizers.

#ifndef RANKFOLD_CORE_TRAIN_CHECKPOINT_LAYOUT_H_
#define RANKFOLD_CORE_TRAIN_CHECKPOINT_LAYOUT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rankfold/internal/checkpoint.pb.h"

namespace rankfold {

struct CheckpointParts {
  internal::CheckpointHeader header;
  // The bytes of each of the header's tensors.
  std::vector<std::string_view> tensors;
};

// All that comes before the first tensor.
std::string CheckpointStart(const internal::CheckpointHeader& header);

// The zeros that follow a part of `bytes` bytes.
std::string_view PaddingAfter(size_t bytes);

// Each tensor of the result has a known type, and the bytes of its shape.
absl::StatusOr<CheckpointParts> SplitCheckpoint(std::string_view bytes);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_CHECKPOINT_LAYOUT_H_
