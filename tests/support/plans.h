#ifndef RANKFOLD_TESTS_SUPPORT_PLANS_H_
#define RANKFOLD_TESTS_SUPPORT_PLANS_H_

#include <string_view>

#include "core/plan/planner.h"
#include "core/plan/spec.h"
#include "core/tasks/registry.h"
#include "tests/support/checks.h"

namespace rankfold {

// The plan of a spec in text format, for 1,000 rows. The default task is
// classification, with three labels.
inline absl::StatusOr<v1::Plan> PlanOf(std::string_view spec_text,
                                       int vocabulary_size = 30522) {
  auto spec = FromText<v1::JobSpec>(spec_text);
  if (spec.task() == 0) spec.set_task(v1::TASK_TEXT_CLASSIFICATION);
  spec.mutable_data()->set_train("train.tsv");
  const absl::StatusOr<v1::JobSpec> resolved =
      ResolveSpec(spec, {.threads = 2});
  if (!resolved.ok()) return resolved.status();
  auto data = FromText<v1::DataSummary>(
      R"(train_rows: 1000 eval_rows: 100 labels: ["a", "b", "c"]
         train_tokens: 20000 batch_tokens: 1500)");
  data.set_vocabulary_size(vocabulary_size);
  data.set_pad_id(1);
  if (const RowFormat rows = TaskOf(spec.task()).row_format();
      !rows.HasClasses() || rows.inputs == RowFormat::Inputs::kFeatures) {
    data.clear_labels();
  } else {
    data.MergeFrom(FromText<v1::DataSummary>("label_counts: [600, 300, 100]"));
  }
  if (spec.task() == v1::TASK_CLICK_PREDICTION) {
    data.MergeFrom(FromText<v1::DataSummary>(R"(labels: ["0", "1"])"));
    data.mutable_table_rows()->MergeFrom(spec.data().table_rows());
  }
  if (spec.task() == v1::TASK_TEXT_REGRESSION) {
    data.set_label_mean(1000);
    data.set_label_deviation(80);
  }
  return MakePlan(*resolved, data);
}

}  // namespace rankfold

#endif  // RANKFOLD_TESTS_SUPPORT_PLANS_H_
