#include "core/tasks/common/cross_entropy.h"

namespace rankfold {

const TaskRuntime& TextClassificationRuntime() {
  return RuntimeFrom<CrossEntropyObjective, ClassMetrics, ClassFormatter>();
}

}  // namespace rankfold
