#ifndef RANKFOLD_CLIENT_CLI_PROGRESS_VIEW_H_
#define RANKFOLD_CLIENT_CLI_PROGRESS_VIEW_H_

#include <memory>
#include <string>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Shows a job's events on standard error.
class ProgressView {
 public:
  virtual ~ProgressView() = default;

  virtual void Show(const v1::Event& event) = 0;

  // A line that stays, such as a notice.
  virtual void Say(const std::string& line) = 0;
};

// A line for each event of note, and for progress every few seconds.
std::unique_ptr<ProgressView> MakePlainView();

// A progress bar and each layer's ranks, redrawn in place.
std::unique_ptr<ProgressView> MakeTerminalView(const v1::Plan& plan);

// The line for a change of state or stage, an evaluation or a notice, and ""
// for other events.
std::string Milestone(const v1::Event& event);

}  // namespace rankfold

#endif  // RANKFOLD_CLIENT_CLI_PROGRESS_VIEW_H_
