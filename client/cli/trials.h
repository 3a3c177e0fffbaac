#ifndef RANKFOLD_CLIENT_CLI_TRIALS_H_
#define RANKFOLD_CLIENT_CLI_TRIALS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/client.h"
#include "client/report/history.h"

// How the jobs of a sweep are judged. docs/cli.md gives the rules.
namespace rankfold {

// One combination of a sweep.
struct Trial {
  const v1::Job& job() const { return history.job; }

  std::vector<std::string> values;
  v1::JobSpec spec;
  Client::Inputs inputs;
  // Its job has no id until it is created.
  History history;
  // That of the latest event in `history`.
  int64_t sequence = 0;
  bool stopped_early = false;
};

// The figure by which the task is judged, in a form where 0 is perfect.
double ShortfallOf(const v1::Evaluation& evaluation);

// Whether a trial that is no larger was clearly better at the same point.
bool IsPoor(const Trial& trial, const std::vector<Trial>& all);

// Whether it succeeded, and no other is both as small and as good.
bool IsOnFront(const Trial& trial, const std::vector<Trial>& all);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_TRIALS_H_
