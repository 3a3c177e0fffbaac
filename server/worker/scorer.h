#ifndef RANKFOLD_SERVER_WORKER_SCORER_H_
#define RANKFOLD_SERVER_WORKER_SCORER_H_

#include "absl/status/status.h"

namespace rankfold {

// Runs each ScoringTask that comes on standard input, until that closes.
absl::Status ServeScoringTasks();

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_WORKER_SCORER_H_
