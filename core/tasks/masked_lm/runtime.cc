#include "core/tasks/common/cross_entropy.h"

namespace rankfold {

const TaskRuntime& MaskedLmRuntime() {
  return RuntimeFrom<CrossEntropyObjective, LanguageMetrics,
                     PerplexityFormatter>();
}

}  // namespace rankfold
