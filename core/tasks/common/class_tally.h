#ifndef RANKFOLD_CORE_TASKS_COMMON_CLASS_TALLY_H_
#define RANKFOLD_CORE_TASKS_COMMON_CLASS_TALLY_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

// Adds up the figures of each class, and finds the worst mistakes.
class ClassTally {
 public:
  explicit ClassTally(std::vector<std::string> labels)
      : labels_(std::move(labels)), counts_(labels_.size()) {}

  // For an answer that is one of the labels. It enters the confusion matrix.
  void AddChoice(size_t truth, size_t predicted);
  // For one that says whether a label applies.
  void AddDecision(size_t label, bool truth, bool predicted);
  // See Mistake.
  void AddMistake(int64_t line, std::string_view truth,
                  std::string_view predicted, double probability);

  // Sets `macro_f1`, `micro_f1`, `classes` and `mistakes`.
  void Report(v1::Evaluation& evaluation) const;

 private:
  struct Counts {
    int64_t truths = 0, predictions = 0, right = 0;
    std::map<size_t, int64_t> confusion;
  };

  void ReportConfusion(size_t label, v1::ClassFigures& figures) const;

  std::vector<std::string> labels_;
  std::vector<Counts> counts_;
  // The surest first.
  std::vector<v1::Mistake> mistakes_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_COMMON_CLASS_TALLY_H_
