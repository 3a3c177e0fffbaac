#include "core/tasks/runtime.h"

#include "common/text.h"
#include "core/tasks/registry.h"

namespace rankfold {

std::string FinishLine(Prediction line, const Example& row) {
  if (row.hash != 0) line["truncated"] = true;
  return PrintableJson(line.dump()) + "\n";
}

const TaskRuntime& RuntimeOf(v1::Task task) {
#define RANKFOLD_TASK(value, Name) \
  if (task == v1::value) return Name##Runtime();
#include "core/tasks/tasks.inc"
#undef RANKFOLD_TASK
  TORCH_CHECK(false, "this worker does not know the task; upgrade it");
}

v1::Evaluation EvaluateWith(const Corpus& corpus, Scorer score) {
  const auto evaluate = [&](const Corpus& own) {
    const auto metrics = RuntimeOf(own.info.task()).MakeMetrics(own.info);
    score(own, *metrics);
    v1::Evaluation evaluation;
    evaluation.set_rows(std::ssize(own.eval));
    metrics->Report(evaluation);
    return evaluation;
  };
  if (TaskOf(corpus.info.task()).row_format().label != RowFormat::Label::kSet ||
      corpus.info.summary().has_threshold()) {
    return evaluate(corpus);
  }
  Corpus own = corpus;
  own.eval = corpus.selection;
  own.info.mutable_summary()->set_threshold(evaluate(own).threshold());
  own.eval = corpus.eval;
  return evaluate(own);
}

}  // namespace rankfold
