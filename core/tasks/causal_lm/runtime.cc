#include "core/tasks/common/cross_entropy.h"

namespace rankfold {

const TaskRuntime& CausalLmRuntime() {
  return RuntimeFrom<CrossEntropyObjective, LanguageMetrics,
                     PerplexityFormatter>();
}

}  // namespace rankfold
