#ifndef RANKFOLD_CLIENT_CLI_SWEEP_SUMMARY_H_
#define RANKFOLD_CLIENT_CLI_SWEEP_SUMMARY_H_

#include <string>
#include <vector>

#include "client/cli/trials.h"

// `keys` are those of each trial's `values`.
namespace rankfold {

// The job's state, or "stopped early".
std::string StateOfTrial(const Trial& trial);

// A table, and a plot of quality against size.
std::string FormatSweep(const std::vector<std::string>& keys,
                        const std::vector<Trial>& trials);

// One line: {"runs": [{"settings", "stopped_early", "on_front", "job"}]}.
std::string SweepJson(const std::vector<std::string>& keys,
                      const std::vector<Trial>& trials);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_SWEEP_SUMMARY_H_
