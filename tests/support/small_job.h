#ifndef RANKFOLD_TESTS_SUPPORT_SMALL_JOB_H_
#define RANKFOLD_TESTS_SUPPORT_SMALL_JOB_H_

#include <bit>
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

// Each model but the BERT classifier, tensorised and dense. `rest` is more of
// the spec.
inline std::vector<v1::Plan> OtherSmallPlans(std::string_view rest) {
  std::vector<v1::Plan> plans;
  for (const char* model :
       {"model { architecture: ARCHITECTURE_ROBERTA width: 36 heads: 3 "
        "feed_forward: 53 } data { max_length: 24 }",
        "task: TASK_MASKED_LM model { width: 36 heads: 3 feed_forward: 53 } "
        "data { max_length: 24 }",
        "task: TASK_CAUSAL_LM model { blocks: 2 width: 36 heads: 6 "
        "key_value_heads: 2 feed_forward: 53 dropout: 0.1 } data { max_length: "
        "24 }",
        "task: TASK_CLICK_PREDICTION model { width: 6 bottom_layers: 5 "
        "top_layers: [130, 128] } data { numeric_columns: ['x', 'y'] "
        "table_rows: [3, 1009, 100003] }"}) {
    for (const char* method :
         {" method { comera { max_rank: 4 } } ", " method { dense {} } "}) {
      plans.push_back(
          Must(PlanOf(absl::StrCat(model, method, rest), kSmallVocabulary)));
    }
  }
  return plans;
}

// Rows of 3 to 21 tokens, whose second token gives away the label. With a plan
// for clicks, rows of its categories and two numbers, whose first category
// does.
inline Corpus SmallCorpus(int train_rows, int eval_rows,
                          const v1::Plan& plan = SmallPlan("")) {
  struct Storage {
    std::vector<int32_t> tokens;
    std::vector<Example> rows;
  };
  const auto storage = std::make_shared<Storage>();
  auto& [tokens, rows] = *storage;
  const auto& tables = plan.data().table_rows();
  for (int row = 0; row < train_rows + eval_rows; ++row) {
    const Example& example = rows.emplace_back(
        Example{.hash = Mix64(row + 1),
                .begin = std::ssize(tokens),
                .length = tables.empty() ? 3 + row * 7 % 19 : tables.size() + 2,
                .first_length = 2 + row % 2,
                .label = row % (tables.empty() ? 3 : 2)});
    // One more, for a causal model to predict.
    for (int i = 0; i <= example.length; ++i) {
      if (tables.empty()) {
        tokens.push_back(i == 1 ? example.label
                                : 3 + static_cast<int>(Combine(row, i) %
                                                       (kSmallVocabulary - 3)));
      } else if (i < tables.size()) {
        tokens.push_back(
            i == 0 ? example.label
                   : static_cast<int>(Combine(row % 5, i) % tables[i]));
      } else {
        tokens.push_back(
            std::bit_cast<int32_t>(static_cast<float>(row % 7 - i)));
      }
    }
  }
  Corpus corpus{tokens,
                std::span(rows).first(train_rows),
                std::span(rows).last(eval_rows),
                {},
                storage};
  corpus.info.set_task(plan.spec().task());
  *corpus.info.mutable_detected() = plan.spec().data();
  *corpus.info.mutable_summary() = plan.data();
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
