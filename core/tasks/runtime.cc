#include "core/tasks/runtime.h"

#include "common/text.h"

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

}  // namespace rankfold
