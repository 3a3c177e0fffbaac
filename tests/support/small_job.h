#ifndef RANKFOLD_TESTS_SUPPORT_SMALL_JOB_H_
#define RANKFOLD_TESTS_SUPPORT_SMALL_JOB_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "core/data/batches.h"
#include "core/train/learner.h"
#include "tests/support/plans.h"

namespace rankfold {

inline constexpr int kSmallVocabulary = 101;

// A two-block model with awkward sizes. `rest` is more of the spec.
inline v1::Plan SmallPlan(std::string_view rest, double dropout = 0.1) {
  return Must(PlanOf(
      absl::StrCat("model { width: 36 heads: 3 feed_forward: 53 dropout: ",
                   dropout, " } data { max_length: 24 } ", rest),
      kSmallVocabulary));
}

// Rows of 3 to 21 tokens, whose second token gives away the label.
inline Corpus SmallCorpus(int train_rows, int eval_rows) {
  Corpus corpus;
  for (int row = 0; row < train_rows + eval_rows; ++row) {
    const Example example{.hash = Mix64(row + 1),
                          .begin = std::ssize(corpus.tokens),
                          .length = 3 + row * 7 % 19,
                          .first_length = 2 + row % 2,
                          .label = row % 3};
    for (int i = 0; i < example.length; ++i) {
      corpus.tokens.push_back(
          i == 1
              ? example.label
              : 3 + static_cast<int>(Combine(row, i) % (kSmallVocabulary - 3)));
    }
    (row < train_rows ? corpus.train : corpus.eval).push_back(example);
  }
  return corpus;
}

struct History {
  std::vector<double> losses;
  std::vector<v1::Event> events;
};

// Runs the whole plan.
inline History TrainSmall(const v1::Plan& plan, const Corpus& corpus,
                          Learner& learner) {
  History history;
  const EventSink emit = [&](v1::Event event) {
    history.events.push_back(std::move(event));
  };
  BatchSchedule schedule(corpus, plan.spec().training());
  learner.method().BetweenSteps(0, emit);
  for (int64_t step = 0; step < plan.total_steps(); ++step) {
    const Batch batch =
        Batch::From(Pack(corpus, schedule.RowsOf(step), 1, step));
    history.losses.push_back(learner.Step(batch).item<double>());
    learner.method().BetweenSteps(step + 1, emit);
  }
  return history;
}

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SUPPORT_SMALL_JOB_H_
