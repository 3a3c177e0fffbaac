#include "core/tasks/common/cross_entropy.h"

namespace rankfold {

// Its predictions come from core/infer/generation.h.
const TaskRuntime& InstructionTuningRuntime() {
  return RuntimeFrom<CrossEntropyObjective, LanguageMetrics,
                     PerplexityFormatter>();
}

}  // namespace rankfold
