#ifndef RANKFOLD_CORE_TRAIN_PREDICTIONS_H_
#define RANKFOLD_CORE_TRAIN_PREDICTIONS_H_

#include <filesystem>

#include "absl/status/status.h"
#include "core/train/network.h"

namespace rankfold {

// Writes a line of JSON for each row of the scored file; see docs/cli.md.
absl::Status WritePredictions(Network& network, const Corpus& corpus,
                              const std::filesystem::path& path);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TRAIN_PREDICTIONS_H_
