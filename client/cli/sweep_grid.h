#ifndef RANKFOLD_CLIENT_CLI_SWEEP_GRID_H_
#define RANKFOLD_CLIENT_CLI_SWEEP_GRID_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankfold {

// Every combination of the values in a sweep's --set options.
struct SweepGrid {
  struct Combination {
    // For `keys`.
    std::vector<std::string> values;
    // KEY=VALUE for each option, also for those with one value.
    std::vector<std::string> overrides;
  };

  // Those with several values.
  std::vector<std::string> keys;
  // The last key changes fastest.
  std::vector<Combination> combinations;
};

// Each option is KEY=A,B,C. A comma in quotes, a list or a map parts nothing.
absl::StatusOr<SweepGrid> ParseGrid(const std::vector<std::string>& options);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_SWEEP_GRID_H_
